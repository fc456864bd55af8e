# The target's bounding box in one frame. The header is the frame's.

string IDLE=idle
string TRACKING=tracking
string OCCLUDED=occluded
string AMBIGUOUS=ambiguous
string LOST=lost

std_msgs/Header header
string state
# From 0 to 1.
float64 confidence

# False when the target is not located. The box is then all zeros.
# Unless the state is TRACKING, the box is a prediction or an unconfirmed candidate.
bool has_box
# The top-left corner and the size, in pixels.
float64 x
float64 y
float64 width
float64 height

# Changes whenever the operator selects a target or clears the selection.
uint32 selection
uint32 image_width
uint32 image_height

# A few times per second: the pixel x and y of one ground point near the target, in an earlier frame and in
# this one. The geolocator derives a range from its parallax.
bool has_ground_motion
builtin_interfaces/Time ground_earlier_stamp
float64[2] ground_earlier_px
float64[2] ground_px
# The same for the four quadrants of the ground around the target, each as earlier x, earlier y, x and y.
# Empty if a quadrant was not tracked. The geolocator calibrates the camera from their relative motion.
float64[] ground_quadrants_px
