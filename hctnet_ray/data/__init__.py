"""From files to a dataset, its splits and its stores."""
