# An operator's request and its response, published by the node that served it so that a bag records it.

string SELECT=select
string CLEAR=clear
string PREPARE=prepare
string ENGAGE=engage
string DISENGAGE=disengage

# For select and clear, the stamp of the tracker's latest frame; otherwise the controller's time.
std_msgs/Header header
string action
bool success
string message
# True for a disengagement that no operator requested, such as a heartbeat timeout or a shutdown.
bool is_automatic

# For select, as in SelectTarget.
builtin_interfaces/Time stamp
float64 x
float64 y
float64 width
float64 height
bool is_point
