"""Reads and writes rosbag2 files without ROS. The optional `rosbags` library is imported on use."""
