"""Synthetic images of people on textured ground from a panning camera, and stub detector networks."""

import functools

import cv2
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from uav_follow.geometry.box import Box

WIDTH, HEIGHT = 640, 360
RED, BLUE = (40, 40, 220), (220, 90, 30)
_SKIN, _DARK = (120, 150, 200), (30, 20, 20)
# Head, shirt and legs, in ninths of the box's width and twelfths of its height.
_PARTS = ((3, 6, 0, 2), (1, 8, 2, 7), (1, 4, 7, 12), (5, 8, 7, 12))


@functools.cache
def _create_ground_texture():
    noise = np.random.default_rng(0).uniform(-30, 30, (HEIGHT // 3, WIDTH // 2, 1)) + np.array([70, 130, 90])
    return cv2.resize(noise.astype(np.uint8), None, fx=6, fy=6, interpolation=cv2.INTER_CUBIC)


def render_scene(people=(), pan_px=0):
    """Return an image of `people`, which are (box in the image, BGR shirt color) pairs."""
    image = _create_ground_texture()[:HEIGHT, pan_px : pan_px + WIDTH].copy()
    for box, shirt_color in people:
        x, y, w, h = map(round, box)
        for (left, right, top, bottom), color in zip(_PARTS, (_SKIN, shirt_color, _DARK, _DARK), strict=True):
            image[y + top * h // 12 : y + bottom * h // 12, x + left * w // 9 : x + right * w // 9] = color
    return image


def create_person_box(x, y=150.0, h=48.0):
    return Box(x, y, 0.375 * h, h)


def write_constant_graph(path, input_shape, output):
    graph = helper.make_graph(
        [helper.make_node("Identity", ["constant"], ["output"])],
        "stub",
        [helper.make_tensor_value_info("images", TensorProto.FLOAT, input_shape)],
        [helper.make_tensor_value_info("output", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(np.asarray(output, np.float32), "constant")],
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 11)], ir_version=7), path)
    return path


def write_fastestdet(directory):
    """Write a network that detects one person at each tile's center, of 0.2 x 0.5 tile sides."""
    cells = np.zeros((1, 85, 11, 11))
    cells[0, :6, 5, 5] = 0.9, np.arctanh(0.5), np.arctanh(0.5), np.log(1 / 4), 0.0, 1.0
    return write_constant_graph(directory / "fastestdet/fastestdet.onnx", (1, 3, 176, 176), cells)


def select_person(stage, location, stamp_s=None, tolerance_px=0.0):
    """Select at a point or a drawn box as the tracker node does, but in this thread."""
    search = stage.create_search(location, stamp_s, (), tolerance_px)
    return stage.complete_search(search, *search.find_person())
