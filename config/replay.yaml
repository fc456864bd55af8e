# The camera's pose and field of view for a replay: copy this file, edit it, and pass it as params_file:=PATH.
# Errors in these values propagate to every estimated position.

replay:
  ros__parameters:
    height_m: 15.0
    # The compass heading of the camera.
    heading_deg: 0.0
    horizontal_fov_deg: 70.0
    # The ground below the camera, with its height above the WGS 84 ellipsoid.
    # With 0.0 for both coordinates, the replay outputs only local positions.
    latitude_deg: 0.0
    longitude_deg: 0.0
    ground_altitude_m: 535.0

geolocator:
  ros__parameters:
    # Degrees below the horizon; 90 is straight down.
    camera_pitch_deg: 45.0
