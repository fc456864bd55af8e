# For Gazebo: copy this file, edit it, and pass it as params_file:=PATH.
# docs/guides/gazebo.md has the setup for SITL, and docs/reference/parameters.md lists every parameter.

gazebo:
  ros__parameters:
    scenario: park
    seed: 0
    headless: false
    # px4 or ardupilot.
    autopilot: px4
    # If true, an external SITL of that autopilot replaces the emulator.
    sitl: false
    # The geolocator inherits these two values.
    mount: stabilised
    camera_pitch_deg: 45.0
    # If false, the operator selects the target and engages.
    auto_start: true
