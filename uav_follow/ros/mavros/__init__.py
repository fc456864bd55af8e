"""The only package that imports mavros_msgs."""
