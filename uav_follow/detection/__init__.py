"""Motion detection, person detection, multi-object tracking, and target selection from a point."""
