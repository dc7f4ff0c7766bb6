"""One method on one fold with one seed: what it is, its folder, and carrying it out."""
