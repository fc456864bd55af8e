std_msgs/Header header
uint8 rssi
uint16[] channels
