"""The topics of a replay's playback, with conversions."""

from sensor_msgs.msg import Image

from uav_follow import msg
from uav_follow.messages import topic_names
from uav_follow.messages.playback import PausedFrame, PlaybackState, PlaybackStatus
from uav_follow.ros.conversions import qos
from uav_follow.ros.conversions.images import to_image_message
from uav_follow.ros.conversions.topic import Topic
from uav_follow.ros.conversions.topics import IMAGE


def _paused_frame_from_ros(data: bytes) -> PausedFrame:
    frame, _ = IMAGE.from_ros(data)
    return PausedFrame(frame.stamp_s, frame.image)


PLAYBACK_STATUS = Topic(
    topic_names.PLAYBACK_STATUS,
    msg.PlaybackStatus,
    PlaybackStatus,
    lambda ros: PlaybackStatus(PlaybackState(ros.state), ros.position_s, ros.duration_s),
    lambda status, _: msg.PlaybackStatus(
        state=status.state.value, position_s=float(status.position_s), duration_s=float(status.duration_s)
    ),
    qos.LATCHED,
    qos.LATCHED,
)
# As for IMAGE, `from_ros` takes the serialized message.
PAUSED_IMAGE = Topic(
    topic_names.PAUSED_IMAGE,
    Image,
    PausedFrame,
    _paused_frame_from_ros,
    to_image_message,
    qos.LATCHED,
    qos.LATCHED,
)
