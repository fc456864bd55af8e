# The geolocator's in-flight calibration, as applied to one TargetEstimate.

# The true focal length divided by that in CameraInfo. The estimate's camera_pose is valid with this factor.
float64 focal_scale 1.0
# The exposure time minus the stamp, beyond camera_time_offset_s.
float64 time_offset_s
# The true minus the configured or reported angles of the camera: positive down, and to the left.
float64 pitch_error_rad
float64 yaw_error_rad

# Row-major 2 x 2, east and north: the part of the position covariance that covers errors of the camera's
# set-up and of the ground height that have been neither observed nor excluded.
float64[4] unobserved_covariance
# By how much the corrections increase the horizontal range to the target; never negative.
float64 range_increase_m
# The east and north sum of the position steps that revised camera corrections have caused.
float64[2] revision_m

# The corrected values of the parameters that are wrong; empty if none is known to be.
string warning
# All observed parameters with their remaining errors, as `name: value` pairs; empty before any is observed.
string parameter_values
