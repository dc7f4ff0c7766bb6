"""Every kind of method behind one interface, and the run that drives it."""
