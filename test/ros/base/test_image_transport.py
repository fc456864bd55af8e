"""The choice between shared memory and the image topic, with the tracker node as the subscriber."""

import itertools

import numpy as np
import pytest

from uav_follow.messages import topic_names
from uav_follow.messages.picture import Frame
from uav_follow.msg import SharedFrame
from uav_follow.ros.conversions import qos, topics
from uav_follow.ros.conversions.primitives import create_header
from uav_follow.sources.shared_frames import SharedFrameWriter

pytestmark = pytest.mark.slow

IMAGE = np.zeros((48, 64, 3), np.uint8)


def test_each_frame_is_delivered_once_by_shared_memory_while_it_is_readable(probe):
    probe.start_nodes("follow", "tracker")
    boxes, writer, stamps_s = (
        probe.collect_messages(topics.BOX),
        SharedFrameWriter(),
        itertools.count(100.0, 0.125),
    )
    image_publisher = probe.get_publisher(topics.IMAGE)
    shared_publisher = probe.node.create_publisher(
        SharedFrame, f"{topic_names.IMAGE}/{topic_names.SHARED_FRAME_SUFFIX}", qos.LATEST
    )

    def publish_frame(**fields):
        stamp_s, location = next(stamps_s), writer.write_image(IMAGE)._replace(**fields)
        # The topic's copy goes first, so that it is already delivered when the shared one arrives.
        image_publisher.publish(topics.IMAGE.to_ros(Frame(stamp_s, IMAGE), "topic"))
        probe.spin(0.02)
        shared_publisher.publish(SharedFrame(header=create_header(stamp_s, "shared"), **location._asdict()))

    def wait_for_boxes(**fields):
        count = len(boxes)
        probe.wait_until(lambda: len(boxes) > count + 5, "boxes", lambda: publish_frame(**fields))

    # A buffer on another host.
    wait_for_boxes(buffer_id=1)
    assert image_publisher.get_subscription_count() == 1
    probe.wait_until(lambda: not image_publisher.get_subscription_count(), "shared memory", publish_frame)
    wait_for_boxes()
    wait_for_boxes(buffer_id=1)
    assert all(earlier.stamp_s < later.stamp_s for earlier, later in itertools.pairwise(boxes))
