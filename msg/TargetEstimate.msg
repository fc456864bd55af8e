# The target's state in the header's frame (map, ENU), at the stamp of one camera frame. There is one for
# every TargetBox. Position, velocity and covariance are undefined unless `valid`.

string COUPLING_BODY=body
string COUPLING_HEADING=heading
string COUPLING_NORTH=north

std_msgs/Header header
bool valid
# Why the controller must not use this estimate; empty if it may.
string problem

# The ground point under the target's feet in meters, and its velocity in m/s.
geometry_msgs/Point position
geometry_msgs/Vector3 velocity
# Row-major 6 x 6, position then velocity, including slowly varying biases such as the heading's.
float64[36] covariance
# The 99% upper bound on the z of the target's ground.
float64 highest_ground_m
# The z that depth is fitted to, also when not valid: the target's ground without depth, or else home's.
float64 level_ground_m
float64 person_height_m
# The time since a box was last fused, and that box's longer side.
float64 unseen_s
float64 box_size_px

# As in the TargetBox.
string track_state
float64 confidence
uint32 selection

# camera_optical_frame and base_link at the stamp; NaN when unknown.
geometry_msgs/Pose camera_pose
geometry_msgs/Pose vehicle_pose
# Which rotations of the vehicle the camera follows: all, only yaw, or none.
string camera_coupling

# The code of `problem`, as in Reason; empty without a problem.
string reason_code

# The origin of the vehicle's pose. Only `measured` gives a real position; empty in earlier recordings.
string POSE_MEASURED=measured
string POSE_ASSUMED=assumed
string POSE_SIMULATED=simulated
string pose_source
Calibration calibration
