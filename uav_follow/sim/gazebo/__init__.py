"""A simulator backend that uses Gazebo Harmonic for physics and rendering."""
