"""The telemetry that drones record with a video, and the camera path that follows from it."""
