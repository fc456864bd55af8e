import cv2
import numpy as np
import pytest
from support.tracking_clips import render_ground

from uav_follow.vision.camera_motion import CameraMotionEstimator
from uav_follow.vision.patch_sampler import PatchSampler


def test_rotation_and_translation_are_recovered():
    image = render_ground()
    matrix = cv2.getRotationMatrix2D((240, 160), 2.0, 1.0) + np.array([[0, 0, 7], [0, 0, -4]])
    moved = cv2.warpAffine(image, matrix, (480, 320), borderMode=cv2.BORDER_REFLECT)
    motion = CameraMotionEstimator(PatchSampler(image)).estimate_motion(PatchSampler(moved), 0.1)
    assert motion.matrix @ (100, 80, 1) == pytest.approx(matrix @ (100, 80, 1), abs=0.5)


def test_textureless_image_gives_an_uncertain_estimate():
    blank = PatchSampler(np.zeros((320, 480), np.uint8))
    assert CameraMotionEstimator(blank).estimate_motion(blank, 0.1).error_px > 0
