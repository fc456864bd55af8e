"""Image processing that the tracker, the detectors and the displays share."""
