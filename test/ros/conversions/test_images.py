"""Decoding of serialized images."""

import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rclpy.serialization import serialize_message
from sensor_msgs.msg import Image
from std_msgs.msg import Header

from uav_follow.errors import MessageError
from uav_follow.messages.picture import Frame
from uav_follow.ros.conversions.images import decode_raw_frame, to_image_message


def serialize_image(rows, encoding, width, frame_id="camera", **fields):
    data = rows.view(np.uint8)
    fields = {"height": len(data), "step": data.shape[1], **fields}
    header = Header(frame_id=frame_id)
    return serialize_message(
        Image(header=header, width=width, encoding=encoding, data=data.tobytes(), **fields)
    )


@given(st.integers(2, 9), st.integers(1, 9), st.integers(0, 7), st.text("abc/", max_size=9))
def test_padded_rows_are_viewed_without_a_copy(width, height, padding, frame_id):
    rows = np.random.default_rng(0).integers(0, 256, (height, width * 3 + padding), np.uint8)
    serialized = serialize_image(rows, "bgr8", width, frame_id)
    frame, received_id = decode_raw_frame(serialized)
    assert received_id == frame_id
    assert np.array_equal(frame.image, rows[:, : width * 3].reshape(height, width, 3))
    assert np.shares_memory(frame.image, np.frombuffer(serialized, np.uint8))


@pytest.mark.parametrize(
    ("encoding", "pixel"), [("rgb8", [3, 2, 1]), ("rgba8", [3, 2, 1, 9]), ("bgra8", [1, 2, 3, 9])]
)
def test_channel_orders_are_converted_to_bgr(encoding, pixel):
    frame, _ = decode_raw_frame(serialize_image(np.array([pixel * 2], np.uint8), encoding, 2))
    assert frame.image.tolist() == [[[1, 2, 3]] * 2]


@pytest.mark.parametrize(
    ("encoding", "pair"), [("yuv422_yuy2", [81, 90, 81, 240]), ("yuv422", [90, 81, 240, 81])]
)
def test_yuv422_red_is_decoded_without_cv_bridge(encoding, pair, monkeypatch):
    monkeypatch.setitem(sys.modules, "cv_bridge", None)
    frame, _ = decode_raw_frame(serialize_image(np.array([[*pair, 0, 0]] * 2, np.uint8), encoding, 2))
    assert frame.image.astype(int) == pytest.approx(np.full((2, 2, 3), (0, 0, 255)), abs=2)


@pytest.mark.parametrize("order", "<>")
def test_mono16_is_decoded_in_either_byte_order(order):
    serialized = serialize_image(
        np.array([[258, 40000]], f"{order}u2"), "mono16", 2, is_bigendian=int(order == ">")
    )
    image = decode_raw_frame(serialized)[0].image
    assert (image.tolist(), image.dtype) == ([[258, 40000]], np.uint16)


@pytest.mark.parametrize(
    "image", [np.arange(24, dtype=np.uint8).reshape(2, 4, 3), np.full((2, 4), 300, np.uint16)]
)
def test_frame_survives_a_round_trip(image):
    frame, _ = decode_raw_frame(serialize_message(to_image_message(Frame(2.5, image[:, ::2]), "")))
    assert frame.stamp_s == 2.5
    assert np.array_equal(frame.image, image[:, ::2])


@pytest.mark.parametrize(
    ("encoding", "width", "fields", "expected_error"),
    [
        ("bgr8", 5, {}, "step of 12 bytes is too short"),
        ("bgr8", 4, {"height": 3}, "has 24 bytes"),
        ("bgr8", 0, {}, "is 0 x 2"),
        ("mono8", 9000, {}, "1 to 8192 pixels"),
        ("yuyv", 3, {}, "even width"),
        ("bayer_rggb8", 4, {}, "'bayer_rggb8' needs cv_bridge"),
    ],
)
def test_malformed_image_is_rejected(encoding, width, fields, expected_error, monkeypatch):
    monkeypatch.setitem(sys.modules, "cv_bridge", None)
    with pytest.raises(MessageError, match=expected_error):
        decode_raw_frame(serialize_image(np.zeros((2, 12), np.uint8), encoding, width, **fields))
