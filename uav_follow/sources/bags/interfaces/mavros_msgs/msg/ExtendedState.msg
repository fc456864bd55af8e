uint8 LANDED_STATE_UNDEFINED=0
uint8 LANDED_STATE_ON_GROUND=1
uint8 LANDED_STATE_IN_AIR=2
uint8 LANDED_STATE_TAKEOFF=3
uint8 LANDED_STATE_LANDING=4

std_msgs/Header header
uint8 vtol_state
uint8 landed_state
