"""Cross-validate, compare and use retinal OCT classifiers."""
