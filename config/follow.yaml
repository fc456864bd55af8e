# For a real vehicle: copy this file, edit it, and pass it as params_file:=PATH.
# docs/reference/parameters.md lists all parameters. Those under /** apply to each node that declares them.

/**:
  ros__parameters:
    mavros_prefix: /mavros

camera:
  ros__parameters:
    source: /dev/video0
    # Set one of these two. Geolocation is disabled without a calibration.
    calibration_file: ""
    horizontal_fov_deg: 0.0

tracker:
  ros__parameters:
    tracker: auto

geolocator:
  ros__parameters:
    # fixed, stabilised, north_locked, gimbal or tf. Engagement is rejected until this is set.
    mount: unstated
    # Degrees below the horizon; 90 is straight down.
    camera_pitch_deg: 45.0

follow_controller:
  ros__parameters:
    # gated hovers until the target is about to leave the field of view. See docs/guides/shots.md for the others.
    policy: gated
    # Requires mount: gimbal. See docs/guides/gimbal.md.
    steer_gimbal: false
    max_speed_mps: 8.0
    floor_m: 8.0
    ceiling_m: 100.0
    fence_radius_m: 300.0
