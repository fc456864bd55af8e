"""Rendering of the simulated camera image and of the video overlay."""
