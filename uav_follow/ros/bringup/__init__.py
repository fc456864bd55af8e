"""Construction and supervision of the node graph."""
