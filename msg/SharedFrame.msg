# The location of a camera frame in shared memory. Only this package's nodes on the same host read it.

std_msgs/Header header
# The buffer is the file /proc/PROCESS_ID/fd/FILE_DESCRIPTOR, whose name ends with its random identifier.
uint32 process_id
uint32 file_descriptor
uint64 buffer_id
# The buffer holds this frame for as long as it starts with this number.
uint64 sequence
uint32 height
uint32 width
uint8 channel_count
uint8 bytes_per_channel
