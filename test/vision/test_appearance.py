"""The packaged appearance network, on drawn figures unlike those that it was trained on."""

import numpy as np
import pytest
from support.tracking_clips import BLUE, RED, create_person_box, draw_people, render_ground

from uav_follow.errors import InputFileError
from uav_follow.geometry.box import Box, stack_boxes
from uav_follow.vision.appearance import AppearanceEncoder
from uav_follow.vision.patch_sampler import PatchSampler


def test_same_person_is_more_similar_than_a_distractor_or_the_background():
    boxes = [create_person_box(x, 160, scale) for x, scale in ((60, 1.0), (160, 0.6), (260, 1.0), (360, 1.0))]
    image = draw_people(render_ground(), *zip(boxes, (RED, RED, BLUE), strict=False))
    target, *others = AppearanceEncoder().encode_boxes(PatchSampler(image), stack_boxes(boxes))[0]
    same, distractor, background = np.array(others) @ target
    assert same > max(distractor, background) + 0.2


@pytest.mark.parametrize(("shift_px", "scale"), [(3, 1.0), (0, 1.3), (-3, 0.8)])
def test_refined_box_is_closer_to_the_person(shift_px, scale):
    box, loose_box = create_person_box(200, 160), create_person_box(200 + shift_px, 160 + shift_px, scale)
    sampler = PatchSampler(draw_people(render_ground(), (box, RED)))
    (refined,) = AppearanceEncoder().encode_boxes(sampler, stack_boxes([loose_box]))[1]
    assert Box(*refined).iou(box) > loose_box.iou(box)


def test_corrupt_network_file_is_rejected_by_name(tmp_path):
    (tmp_path / "appearance.onnx").write_bytes(b"not a network")
    with pytest.raises(InputFileError, match=r"appearance\.onnx"):
        AppearanceEncoder(tmp_path)
