uint16 FLAGS_RETRACT=1
uint16 FLAGS_NEUTRAL=2
uint16 FLAGS_ROLL_LOCK=4
uint16 FLAGS_PITCH_LOCK=8
uint16 FLAGS_YAW_LOCK=16

std_msgs/Header header
uint8 target_system
uint8 target_component
uint16 flags
geometry_msgs/Quaternion q
float32 angular_velocity_x
float32 angular_velocity_y
float32 angular_velocity_z
uint32 failure_flags
