"""Stub ONNX models with MiDaS's interface, and camera poses and images for depth tests."""

import math

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from uav_follow.geometry.camera import CameraModel
from uav_follow.geometry.pose import OPTICAL_IN_CAMERA_LINK, Pose
from uav_follow.messages.estimate import CameraCoupling, TargetEstimate
from uav_follow.messages.picture import TrackState

CAMERA = CameraModel.from_field_of_view(640, 360, 70.0)


def write_stub_model(path, shape=(1, 3, 256, 256), weights=(1000.0, 0.0, 0.0), axis=1):
    """Write a model that outputs a weighted sum of the channels; by default red encodes disparity."""
    graph = helper.make_graph(
        [
            helper.make_node("Mul", ["0", "weights"], ["weighted"]),
            helper.make_node("ReduceSum", ["weighted"], ["797"], axes=[axis], keepdims=0),
        ],
        "stub",
        [helper.make_tensor_value_info("0", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("797", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(np.float32(weights).reshape(1, -1, 1, 1), "weights")],
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 11)], ir_version=7), path)
    return path


def create_view_pose(pitch_deg=45.0, height_m=15.0, roll_deg=0.0, at=(15.0, 0.0, 0.0)):
    """Return the optical pose of a camera that faces east, with the position `at` on its axis."""
    pitch_rad = math.radians(pitch_deg)
    position = np.add(at, (-height_m / math.tan(pitch_rad), 0.0, height_m))
    return Pose.from_euler(position, math.radians(roll_deg), pitch_rad) @ OPTICAL_IN_CAMERA_LINK


def create_ground_image(camera=CAMERA):
    """Return an image whose red channel increases downward, like the inverse depth of level ground."""
    image = np.zeros((camera.height, camera.width, 3), np.uint8)
    image[..., 2] = np.linspace(20, 240, camera.height).round()[:, None]
    return image


def create_estimate(stamp_s, pose, tracking=False):
    state = TrackState.TRACKING if tracking else TrackState.IDLE
    motion = np.array([15.0, 0.0, 0.0]), np.zeros(3), np.eye(6)
    rest = 0.0, 1.75, 40.0, pose, CameraCoupling.HEADING
    return TargetEstimate(stamp_s, 1, state, 0.9, tracking, None, *motion, *rest, level_ground_m=0.0)
