std_msgs/Header header
uint32 flags
uint8 gimbal_device_id
uint8 sysid_primary
uint8 compid_primary
uint8 sysid_secondary
uint8 compid_secondary
