# The controller's parameters in force and its commanded rates. Published on each change.

# As the parameters of these names.
string policy
float64 follow_range_m
float64 min_distance_m
float64 gate_margin
float64 horizon_s
float64 fence_radius_m
bool dry_run
# The initial min_distance_m, which is its lower bound in flight.
float64 least_distance_m

# Following was engaged through follow/engage_leased, and ends 3 s after the last message on follow/pulse.
bool leased

# The commanded rates in map. A positive yaw rate is counterclockwise from above.
float64 east_mps
float64 north_mps
float64 climb_mps
float64 yaw_rate_radps

# As the parameters of these names.
float64 follow_angle_deg
float64 follow_height_m
float64 orbit_speed_mps
float64 retreat_speed_mps
float64 max_speed_mps

# The horizontal ranges that the view allows, and the one for follow_range_m=0. Zero until a target was visible.
float64 near_range_m
float64 center_range_m
float64 far_range_m
# Half of the horizontal field of view.
float64 half_fov_rad
# Whether the camera can face the target from any side, which the policies angle and orbit require.
bool can_circle
# The unit vector of the target's direction of travel; zero until it has moved.
float64 travel_east
float64 travel_north

# off, released, acquiring, steering, taken or unresponsive.
string gimbal_state "off"
