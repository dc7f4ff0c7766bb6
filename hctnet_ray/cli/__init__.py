"""Parses, calls the Python API, prints."""
