"""`uav-follow locate`: people's GPS tracks from a drone video and its telemetry."""
