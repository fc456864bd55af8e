"""The simulated world: terrain, structures, pedestrians and their paths."""
