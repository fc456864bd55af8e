# The fit of one frame's depth to the ground plane, and the target's support height.

std_msgs/Header header
# Why the fit was rejected; empty if it was accepted. A rejected frame has no depth/image.
string problem
# The fraction of the depth's variation over the ground that a level plane explains, 0 to 1.
float64 quality

# As in the TargetBox.
uint32 selection
# The height of the surface under the target above the surrounding ground, as a fraction of the camera's
# height above that ground, and its standard deviation. NaN if this frame does not measure it.
float64 rise_share
float64 rise_error_share
