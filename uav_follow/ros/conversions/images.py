"""sensor_msgs/Image and CompressedImage to and from NumPy; common encodings need no cv_bridge."""

from typing import NamedTuple

import cv2
import numpy as np
from builtin_interfaces.msg import Time
from rclpy.serialization import deserialize_message
from sensor_msgs import msg

from uav_follow.errors import MessageError, check_image_size
from uav_follow.messages.picture import Frame, Image
from uav_follow.messages.serialization import CdrReader
from uav_follow.ros.conversions.primitives import create_header, to_seconds
from uav_follow.sources.frames import decode_image


class _PixelLayout(NamedTuple):
    dtype_code: str
    channel_count: int
    bgr_conversion: int | None = None


_PIXEL_LAYOUTS = {
    "bgr8": _PixelLayout("u1", 3),
    "8UC3": _PixelLayout("u1", 3),
    "mono8": _PixelLayout("u1", 1),
    "8UC1": _PixelLayout("u1", 1),
    "mono16": _PixelLayout("u2", 1),
    "16UC1": _PixelLayout("u2", 1),
    "rgb8": _PixelLayout("u1", 3, cv2.COLOR_RGB2BGR),
    "rgba8": _PixelLayout("u1", 4, cv2.COLOR_RGBA2BGR),
    "bgra8": _PixelLayout("u1", 4, cv2.COLOR_BGRA2BGR),
    **dict.fromkeys(("yuv422_yuy2", "yuyv"), _PixelLayout("u1", 2, cv2.COLOR_YUV2BGR_YUY2)),
    **dict.fromkeys(("yuv422", "uyvy"), _PixelLayout("u1", 2, cv2.COLOR_YUV2BGR_UYVY)),
}


def decode_raw_frame(data: bytes) -> tuple[Frame, str]:
    """Return the frame and frame id of a serialized Image.

    The pixels are a view of `data` where the encoding allows it; deserializing would copy them twice.
    """
    reader = CdrReader(data)
    stamp_s, frame_id = _read_header(reader)
    height, width, encoding = reader.read_integer("I"), reader.read_integer("I"), reader.read_string()
    is_big_endian, step, pixels = reader.read_integer("B"), reader.read_integer("I"), reader.read_bytes()
    check_image_size(width, height)
    if len(pixels) < step * height:
        raise MessageError(f"the image has {len(pixels)} bytes, but {height} rows of step {step} need more")
    if encoding not in _PIXEL_LAYOUTS:
        return Frame(stamp_s, _decode_with_cv_bridge(data, encoding)), frame_id
    layout = _PIXEL_LAYOUTS[encoding]
    dtype = np.dtype((">" if is_big_endian else "<") + layout.dtype_code)
    pixel_bytes = dtype.itemsize * layout.channel_count
    if step < width * pixel_bytes:
        raise MessageError(f"the image's step of {step} bytes is too short for {width} pixels of {encoding}")
    if layout.channel_count == 2 and width % 2:
        raise MessageError(f"the image's width is {width}, but {encoding} needs an even width")
    strides = (step, pixel_bytes, dtype.itemsize)
    image: Image = np.ndarray((height, width, layout.channel_count), dtype, pixels, strides=strides)
    if layout.channel_count == 1:
        image = image[:, :, 0].astype(layout.dtype_code, copy=False)
    elif layout.bgr_conversion is not None:
        image = cv2.cvtColor(image, layout.bgr_conversion)
    return Frame(stamp_s, image), frame_id


def decode_compressed_frame(data: bytes) -> tuple[Frame, str]:
    """Return the frame and frame id of a serialized CompressedImage, decoded exactly like an image file."""
    reader = CdrReader(data)
    stamp_s, frame_id = _read_header(reader)
    format_name = reader.read_string()
    image = decode_image(bytes(reader.read_bytes()))
    if image is None:
        raise MessageError(f"the compressed image ('{format_name}') is corrupt, or neither JPEG nor PNG")
    return Frame(stamp_s, image), frame_id


def _read_header(reader: CdrReader) -> tuple[float, str]:
    sec, nanosec = reader.read_stamp()
    return to_seconds(Time(sec=sec, nanosec=nanosec)), reader.read_string()


def _decode_with_cv_bridge(data: bytes, encoding: str) -> Image:
    try:
        from cv_bridge import CvBridge

        return np.asarray(CvBridge().imgmsg_to_cv2(deserialize_message(data, msg.Image), "bgr8"))
    except Exception as error:  # It may be missing, built for another NumPy, or lack the encoding.
        raise MessageError(
            f"the image encoding '{encoding}' needs cv_bridge, which failed ({error}); "
            f"encodings that do not need it: {', '.join(_PIXEL_LAYOUTS)}"
        ) from error


def to_image_message(frame: Frame, frame_id: str) -> msg.Image:
    image = np.ascontiguousarray(frame.image)
    message = msg.Image(
        header=create_header(frame.stamp_s, frame_id),
        height=image.shape[0],
        width=image.shape[1],
        encoding="bgr8" if image.ndim == 3 else f"mono{8 * image.itemsize}",
        step=image.strides[0],
    )
    # Assigning to `data` would validate every byte.
    message.data.frombytes(image.data.cast("B"))
    return message
