import cv2
import numpy as np
import pytest

from uav_follow.geometry.box import Box
from uav_follow.vision.ground_motion import GroundMotionEstimator

GROUND = cv2.resize(np.random.default_rng(0).integers(60, 200, (120, 200, 3), np.uint8), (1600, 960))


def render_image(left, top, box):
    image = GROUND[top : top + 720, left : left + 1280].copy()
    image[int(box.y) : int(box.y + box.h), int(box.x) : int(box.x + box.w)] = (0, 0, 255)
    return image


@pytest.mark.parametrize("box", [Box(600, 300, 24, 60), Box(0, 660, 24, 60)])
@pytest.mark.parametrize("convert", [np.asarray, lambda image: image[..., 1].astype(np.uint16) * 40])
def test_flow_is_measured_on_the_ground_and_not_on_the_target(box, convert):
    estimator = GroundMotionEstimator()
    assert estimator.estimate_motion(convert(render_image(100, 100, box)), box, 0.0) is None
    motion = estimator.estimate_motion(convert(render_image(112, 91, box)), box, 0.3)
    assert motion.earlier_stamp_s == 0.0
    assert np.subtract(motion.px, motion.earlier_px) == pytest.approx((-12, 9), abs=0.3)


def test_quadrants_measure_the_expansion_of_the_flow():
    estimator, box = GroundMotionEstimator(), Box(628, 330, 24, 60)
    estimator.estimate_motion(GROUND[:720, :1280], box, 0.0)
    zoomed = cv2.warpAffine(GROUND, cv2.getRotationMatrix2D((639.5, 359.5), 0, 1.03), (1280, 720))
    offsets_px = np.subtract(estimator.estimate_motion(zoomed, box, 0.3).quadrants_px, (640, 360) * 2)
    assert np.sign(offsets_px[:, :2]).tolist() == [[-1, -1], [1, -1], [-1, 1], [1, 1]]
    assert offsets_px[:, 2:] == pytest.approx(1.03 * offsets_px[:, :2], abs=0.2)


def test_textureless_ground_gives_no_motion():
    estimator, blank = GroundMotionEstimator(), np.full((720, 1280, 3), 90, np.uint8)
    assert not any(
        estimator.estimate_motion(blank, Box(600, 300, 24, 60), stamp_s) for stamp_s in (0.0, 0.3, 0.6)
    )
