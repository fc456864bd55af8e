"""Monocular depth estimation, and its alignment to metric scale."""
