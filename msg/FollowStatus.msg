# The controller's state, and the reasons for it.

string DISENGAGED=disengaged
string HOVERING=hovering
string MOVING=moving
string COASTING=coasting
string HOLDING=holding

std_msgs/Header header
string state
string reason
bool engaged
# Whether a request to engage would succeed now.
bool ready
# Engaged, but holding until the operator engages again to confirm the target's identity.
bool needs_confirmation
# The code of the main reason.
string reason_code
# The main reason, then any others. `reason` joins their texts, except that of depth_off.
Reason[] reasons
