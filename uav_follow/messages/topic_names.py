"""The name of every topic and service. A relative name is resolved in the graph's namespace."""

# The camera.
IMAGE = "camera/image_raw"
COMPRESSED_IMAGE = f"{IMAGE}/compressed"
# Of a hidden topic below IMAGE, which locates each frame in shared memory.
SHARED_FRAME_SUFFIX = "_shared"
CAMERA_INFO = "camera/camera_info"
# Replaces CAMERA_INFO where a third-party driver may publish its own on that name.
CALIBRATION = "camera/calibration"

# Perception.
TARGET_BOX = "target/box"
TARGET_ESTIMATE = "target/estimate"
TARGET_FIX = "target/fix"
DETECTIONS = "detections"
TRACKS = "tracks"
MOVERS = "movers"
# A hidden topic without messages. A node that subscribes to it declares that its subscriptions to TRACKS and
# MOVERS are passive: they receive what others have requested, but do not start detection.
PASSIVE_SUBSCRIBERS = "people/_passive_subscribers"
DEPTH_IMAGE = "depth/image"
DEPTH_CAMERA_INFO = "depth/camera_info"
DEPTH_FIT = "depth/fit"
GROUND_TRUTH = "ground_truth"

# The controller and the console.
FOLLOW_STATUS = "follow/status"
FOLLOW_PLAN = "follow/plan"
FOLLOW_LATENCY = "follow/delay"
CONSOLE_HEARTBEAT = "follow/pulse"
CLIENT_HEARTBEAT = "follow_person/heartbeat"
DRY_RUN_SETPOINT = "follow/dry_run_setpoint"
AUTOPILOT_PARAMETERS = "follow/autopilot_parameters"
OPERATOR_REQUESTS = "operator/requests"
MARKERS = "markers"

# A replay.
PLAYBACK_STATUS = "playback/status"
PAUSED_IMAGE = "playback/paused_image"
PLAYBACK_SERVICE = "playback/control"

SELECT_SERVICE = "target/select"
CLEAR_SERVICE = "target/clear"
PREPARE_SERVICE = "follow/prepare"
ENGAGE_SERVICE = "follow/engage"
ENGAGE_LEASED_SERVICE = "follow/engage_leased"
DISENGAGE_SERVICE = "follow/disengage"
SET_CONTROLLER_PARAMETERS_SERVICE = "follow_controller/set_parameters_atomically"

FOLLOW_ACTION = "follow_person"

# Standard ROS topics.
CLOCK = "/clock"
DIAGNOSTICS = "/diagnostics"
TF = "/tf"
TF_STATIC = "/tf_static"

# MAVROS, relative to the parameter `mavros_prefix`.
MAVROS_STATE = "state"
MAVROS_EXTENDED_STATE = "extended_state"
MAVROS_POSE = "local_position/pose"
MAVROS_VELOCITY = "local_position/velocity_local"
MAVROS_GLOBAL_FIX = "global_position/global"
MAVROS_RELATIVE_ALTITUDE = "global_position/rel_alt"
MAVROS_HOME = "home_position/home"
MAVROS_IMU = "imu/data"
MAVROS_TIMESYNC = "timesync_status"
MAVROS_BATTERY = "battery"
MAVROS_RC = "rc/in"
MAVROS_GIMBAL = "gimbal_control/device/attitude_status"
MAVROS_GIMBAL_STATUS = "gimbal_control/manager/status"
MAVROS_GIMBAL_INFORMATION = "gimbal_control/manager/info"
MAVROS_GIMBAL_SETPOINT = "gimbal_control/manager/set_attitude"
# The default of the parameter `rangefinder_topic`.
MAVROS_RANGEFINDER = "rangefinder_pub"
MAVROS_SETPOINT = "setpoint_raw/local"
MAVROS_STATUS_TEXT = "statustext/send"

MAVROS_COMMAND_SERVICE = "cmd/command"
MAVROS_GET_PARAMETERS_SERVICE = "param/get_parameters"
MAVROS_MESSAGE_INTERVAL_SERVICE = "set_message_interval"
