"""Fits one network on one fold."""
