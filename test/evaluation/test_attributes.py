from pathlib import Path

import numpy as np
import pytest
from support.tiny_clips import write_file

from uav_follow.errors import InputFileError
from uav_follow.evaluation.attributes import (
    Attribute,
    AttributeLabel,
    compute_attributes,
    read_attribute_table,
)
from uav_follow.sources.annotations import to_box_array
from uav_follow.sources.sequence import ANTI_UAV, CST, D_PTUAC, LASOT, GroundTruth, Sequence

CENTER_BOX, BORDER_BOX, NO_BOX = (300, 200, 30, 30), (608, 200, 30, 30), (0, 0, 0, 0)


def derive_attributes(rows, layout=D_PTUAC, labels=()):
    ground_truth = GroundTruth.from_boxes(Path(), to_box_array(rows))
    sequence_attributes, frame_attributes = compute_attributes(
        Sequence("a", None, ground_truth, layout), ground_truth, (640, 480), labels
    )
    return {attribute.name for attribute in sequence_attributes}, {
        attribute.name: np.flatnonzero(mask).tolist() for attribute, mask in frame_attributes.items()
    }


def test_size_classes_include_their_upper_limit():
    frame_attributes = derive_attributes([(9, 9, 3 * k, 4 * k) for k in (2, 2.1, 6, 6.1, 10, 10.1)])[1]
    assert [frame_attributes[name] for name in ("tiny", "small", "normal", "large")] == [
        [0],
        [1, 2],
        [3, 4],
        [5],
    ]


def test_scale_variation_uses_the_layout_range():
    rows = [(9, 9, 100, height) for height in (100, 49, 60, 70, 140, 160, 201)]
    assert (
        derive_attributes(rows)[1]["scale variation"]
        == derive_attributes(rows)[1]["aspect-ratio change"]
        == [1, 6]
    )
    assert derive_attributes(rows, CST)[1]["scale variation"] == [1, 2, 5, 6]


def test_fast_motion_and_low_resolution_use_the_layout_thresholds():
    rows = [(x, 9, 30, 30) for x in (0, 7, 28, 89)]
    assert derive_attributes(rows)[1]["fast motion"] == [2, 3]
    assert derive_attributes(rows, ANTI_UAV)[1]["fast motion"] == [3]
    assert derive_attributes(rows, LASOT)[1]["fast motion"] == [1, 2, 3]
    assert "low resolution" in derive_attributes(rows, LASOT)[0] - derive_attributes(rows)[0]


@pytest.mark.parametrize(
    ("sides_px", "image_size", "is_expected"),
    [
        ([21], (640, 360), True),
        ([22], (640, 360), False),
        ([10, 40], (640, 360), False),
        ([21], (200, 200), False),
    ],
)
def test_d_ptuac_low_resolution_is_a_mean_under_22_px_and_1_percent(sides_px, image_size, is_expected):
    truth = GroundTruth.from_boxes(Path(), to_box_array([(9, 9, side, side) for side in sides_px]))
    attributes, _ = compute_attributes(Sequence("a", None, truth, D_PTUAC), truth, image_size, [])
    assert any(attribute.name == "low resolution" for attribute in attributes) == is_expected


def test_absence_at_the_border_is_out_of_view_and_otherwise_occlusion():
    frame_attributes = derive_attributes([CENTER_BOX, NO_BOX, BORDER_BOX, NO_BOX, NO_BOX])[1]
    assert (frame_attributes["occlusion"], frame_attributes["out of view"]) == ([1], [3, 4])


def test_long_term_is_over_1000_frames():
    assert derive_attributes([CENTER_BOX] * 1001)[0] - derive_attributes([CENTER_BOX] * 1000)[0] == {
        "long term"
    }


def test_user_label_applies_to_its_frame_range():
    assert derive_attributes([CENTER_BOX] * 5, labels=[AttributeLabel(Attribute("drone", "moving"), 2, 3)])[
        1
    ]["moving"] == [1, 2]


@pytest.mark.parametrize(
    "text",
    [
        "sequence,time of day,first_frame,last_frame\na,night,,\na,dusk,2,3\n",
        "\ufeffSequence;Time of day;First frame;Last frame\r\nA; Night \r\na;dusk;2.0;3.0\r\n;;;\r\n",
        'My clips\n\ntime of day\tname\tfirst_frame\tlast_frame\t\n"night"\ta\ndusk\ta\t2\t3\nday\tother\n',
    ],
)
def test_attribute_table_accepts_spreadsheet_dialects(tmp_path, text):
    assert read_attribute_table(write_file(tmp_path / "a.csv", text), ["a"]) == {
        "a": [
            AttributeLabel(Attribute("time of day", "night")),
            AttributeLabel(Attribute("time of day", "dusk"), 2, 3),
        ]
    }


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("a,night\n", ":1: expected a header"),
        ("sequence,light\nb,night\n", ":2: unknown sequence 'b'"),
        ("sequence,light\na,night,rain\n", ":2: 3 cells for 2 columns"),
        ('sequence,light\na,"night\nb,day\n', ":3: unexpected end"),
        ("sequence,light,first_frame,last_frame\na,night,5,2\n", ":2: first_frame and last_frame"),
        ("sequence;light;first_frame;last_frame\na;night;1.000;2.000\n", ":2: .*1.000"),
        ("sequence,light\na,#N/A\n", ":2: #N/A"),
    ],
)
def test_malformed_attribute_table_is_rejected_with_its_line_number(tmp_path, text, expected_message):
    with pytest.raises(InputFileError, match=expected_message):
        read_attribute_table(write_file(tmp_path / "a.csv", text), ["a"])


def test_frame_range_beyond_the_sequence_is_rejected():
    with pytest.raises(InputFileError, match="first_frame=6"):
        derive_attributes([CENTER_BOX] * 5, labels=[AttributeLabel(Attribute("drone", "moving"), 6, 9)])


def test_names_and_values_are_unicode_normalized(tmp_path):
    table = write_file(tmp_path / "a.csv", "sequence,light\ncaf\u00e9,Cre\u0301puscule.\n")
    assert read_attribute_table(table, ["cafe\u0301"]) == {
        "cafe\u0301": [AttributeLabel(Attribute("light", "cr\u00e9puscule"))]
    }
