"""`python -m uav_follow.ros NODE --ros-args ...` runs one node, as `ros2 run` would."""

import sys

from uav_follow.startup import import_entry_point

_SOURCE_MODULES = {"sim": "sim.node", "gazebo": "sim.gazebo", "replay": "replay.node"}

if __name__ == "__main__":
    module_name = _SOURCE_MODULES.get(sys.argv[1], f"nodes.{sys.argv[1]}")
    sys.exit(import_entry_point(f"uav_follow.ros.{module_name}").main())
