<?xml version="1.0" encoding="UTF-8"?>
<!-- For the MAVROS process that fcu_url starts. Discovery is as in discovery.xml.
     After a stall MAVROS would forward its queued setpoints, and those would cancel PX4's failsafe. -->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <participant profile_name="discovery" is_default_profile="true">
    <rtps>
      <builtin>
        <discovery_config>
          <leaseAnnouncement><sec>1</sec><nanosec>0</nanosec></leaseAnnouncement>
          <initialAnnouncements>
            <count>20</count>
            <period><sec>0</sec><nanosec>200000000</nanosec></period>
          </initialAnnouncements>
        </discovery_config>
      </builtin>
    </rtps>
  </participant>
  <data_reader profile_name="/mavros/setpoint_raw/local">
    <qos>
      <lifespan><duration><sec>0</sec><nanosec>200000000</nanosec></duration></lifespan>
    </qos>
    <historyMemoryPolicy>PREALLOCATED_WITH_REALLOC</historyMemoryPolicy>
  </data_reader>
</profiles>
