"""Training of the tracker's networks and classifiers, behind `uav-follow train`."""
