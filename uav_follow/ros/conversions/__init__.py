"""Conversions between stage messages and ROS messages."""
