# For the built-in simulator: copy this file, edit it, and pass it as params_file:=PATH.
# docs/reference/parameters.md lists every parameter.

sim:
  ros__parameters:
    scenario: errands
    seed: 0
    # px4 or ardupilot.
    autopilot: px4
    height_m: 15.0
    # The geolocator inherits these two values.
    mount: stabilised
    camera_pitch_deg: 45.0
    # If false, the operator selects the target and engages.
    auto_start: true

follow_controller:
  ros__parameters:
    policy: gated
