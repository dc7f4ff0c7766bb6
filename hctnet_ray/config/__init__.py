"""Typed settings, the presets and the catalogue of methods."""
