"""The console and the people node in one process, for `share_processes:=true`."""

from uav_follow.ros.base.node import run_nodes
from uav_follow.ros.nodes.console import ConsoleNode
from uav_follow.ros.nodes.people import PeopleNode


def main() -> int:
    # A low-priority thread could hold the interpreter lock while the console has a stop request to send.
    return run_nodes([ConsoleNode, PeopleNode])
