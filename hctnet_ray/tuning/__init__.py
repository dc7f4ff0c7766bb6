"""Searches over settings: the space, the choice of points, one trial, and their history."""
