"""Hand-crafted descriptors and their selection."""
