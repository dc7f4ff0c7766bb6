"""Plain torch modules, one family per file."""
