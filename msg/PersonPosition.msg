# Where the person was last seen. The header has that frame's stamp, and the frame id of `position`.

std_msgs/Header header
# False if the person has not been located. The other fields are then undefined.
bool valid
# The ground point under their feet, in meters (ENU).
geometry_msgs/Point position
# WGS 84; NaN while the vehicle has no global position.
float64 latitude_deg
float64 longitude_deg
# The radius of the 95% confidence circle.
float64 radius_m
