"""Metrics, intervals and tests. Reads predictions only."""
