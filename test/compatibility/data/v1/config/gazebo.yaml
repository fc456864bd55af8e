# For Gazebo: copy this file, edit it, and pass it as params_file:=PATH.
# docs/gazebo.md has the set-up for SITL, and docs/parameters.md lists every parameter.

gazebo:
  ros__parameters:
    scenario: park
    seed: 0
    headless: false
    # px4 or ardupilot.
    autopilot: px4
    # With true, your own SITL of that autopilot flies, and not the emulator.
    sitl: false
    # The geolocator takes these two from here.
    mount: stabilised
    camera_pitch_deg: 45.0
    # With false, you select the person and engage.
    auto_start: true
