"""Prediction, explanation and export with a study's models."""
