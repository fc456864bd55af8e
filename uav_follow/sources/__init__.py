"""Input sources: cameras, videos, image directories, calibrations, datasets and bags."""
