"""Fly the built-in simulator."""

from launch import LaunchDescription

from uav_follow.ros.bringup.launch_description import create_launch_description


def generate_launch_description() -> LaunchDescription:
    return create_launch_description("sim")
