"""Every kind of method behind one interface."""
