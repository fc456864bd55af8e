"""The tracker and the geolocator in one process, for `share_processes:=true`."""

from uav_follow.ros.base.node import run_nodes
from uav_follow.ros.nodes.geolocator import GeolocatorNode
from uav_follow.ros.nodes.tracker import TrackerNode


def main() -> int:
    return run_nodes([TrackerNode, GeolocatorNode])
