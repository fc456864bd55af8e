"""The operator's web page and its server. This package imports no ROS."""
