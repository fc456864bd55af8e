"""The ROS 2 nodes and their graph. The processing stages outside this package do not import ROS."""
