"""The systems under test, behind one interface."""
