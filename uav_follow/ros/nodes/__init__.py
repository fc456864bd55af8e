"""The nodes of the flight graph."""
