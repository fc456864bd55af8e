import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.tiny_clips import write_file

from uav_follow.errors import InputFileError
from uav_follow.sources.annotations import format_box_row, has_box, read_boxes, read_labels
from uav_follow.sources.datasets.mot import read_tracks

POSITIONS, SIDES = st.integers(-99_000, 4_000_000), st.integers(1, 900_000)
BOX_LISTS = st.lists(st.tuples(POSITIONS, POSITIONS, SIDES, SIDES), min_size=1, max_size=5)


@given(
    BOX_LISTS,
    st.sampled_from([",", ", ", "\t", " ", "   ", ";", ",\t"]),
    st.sampled_from(["\n", "\r\n", "\r", ",\n", " \n"]),
    st.sampled_from(["", "\ufeff"]),
    st.sampled_from(["", "\n", "\r\n\r\n", "\n,,,\n"]),
)
def test_box_files_accept_any_separator_line_ending_and_bom(
    tmp_path_factory, rows, separator, line_ending, bom, tail
):
    boxes = np.array(rows) / 1000
    text = (
        bom
        + line_ending.join(format_box_row(box).strip().replace(",", separator) for box in boxes.tolist())
        + tail
    )
    assert np.array_equal(read_boxes(write_file(tmp_path_factory.getbasetemp() / "boxes.txt", text)), boxes)


@pytest.mark.parametrize(
    "row", ["NaN,NaN,NaN,NaN", "0,0,0,0", "-1,-1,-1,-1", "5,5,0,9", "nan", "0,0,0,0,0,0,0,0"]
)
def test_every_absence_marker_is_read_as_no_box(tmp_path, row):
    assert has_box(read_boxes(write_file(tmp_path / "a.txt", f"1,2,3,4\n{row}\n"))).tolist() == [True, False]


def test_polygon_is_read_as_its_bounding_box(tmp_path):
    assert read_boxes(write_file(tmp_path / "a.txt", "5,1,9,4,5,8,2,4")).tolist() == [[2, 1, 7, 7]]


@pytest.mark.parametrize(
    "row",
    [
        "1,2,3",
        "1,,3,4",
        "x,y,w,h",
        "1,5;2,5;3,5;4,5",
        "1,5\t2,5\t3,5\t4,5",
        '"1,010.5",3,4',
        "7",
        "nan,2,3,4",
        "1,2,inf,4",
        "#N/A,#N/A,#N/A,#N/A",
        "#DIV/0!;2;3;4",
        "#NV",
    ],
)
def test_malformed_row_is_rejected_with_file_and_line(tmp_path, row):
    with pytest.raises(InputFileError, match=r"a\.txt:3: expected"):
        read_boxes(write_file(tmp_path / "a.txt", f"1,2,3,4\n\n{row}\n"))


def test_quoted_lines_and_numbers_are_read(tmp_path):
    file = write_file(tmp_path / "a.txt", '"1,2,3,4"\r\n"1","2","3","4"\n')
    assert read_boxes(file).tolist() == [[1, 2, 3, 4]] * 2


def test_comments_are_skipped(tmp_path):
    assert len(read_boxes(write_file(tmp_path / "a.txt", "#X,Y,W,H\n# N/A is unused\n1,2,3,4\n"))) == 1


def test_cvat_labels_define_the_person_class(tmp_path):
    file = write_file(tmp_path / "gt.txt", "1,1,5,5,9,9,1,1,1\n1,2,7,7,9,9,1,2,1\n")
    assert list(read_tracks(file)) == [1]
    write_file(tmp_path / "labels.txt", "car\r\nPerson\r\n")
    assert list(read_tracks(file)) == [2]
    write_file(tmp_path / "labels.txt", "car\nbus\n")
    with pytest.raises(InputFileError, match=r"labels\.txt"):
        read_tracks(file)


@pytest.mark.parametrize(
    ("read", "row"), [(read_boxes, "{},20,30,40\n"), (read_tracks, "{},1,100,200,30,40,1,1,1\n")]
)
def test_reading_takes_under_ten_times_the_file_size(tmp_path, read, row):
    file = write_file(tmp_path / "gt.txt", "".join(map(row.format, range(1, 2000))))
    tracemalloc.start()
    read(file)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 10 * file.stat().st_size


def test_label_out_of_range_is_rejected_with_file_and_line(tmp_path):
    with pytest.raises(InputFileError, match=r"cover\.label:2: .* not 9"):
        read_labels(write_file(tmp_path / "cover.label", "8\n9\n"), 8)


def test_published_box_files_match_numpy_loadtxt(shared):
    directories = (
        "uav123",
        "uav123/10fps",
        "otb",
        "otb/*",
        "dtb70",
        "uavdt",
        "lasot_toolkit",
        "antiuav410",
        "vot/*/*",
    )
    files = [file for directory in directories for file in (shared / "formats").glob(f"{directory}/*.txt")]
    assert len(files) == 14
    for file in files:
        expected, boxes = np.loadtxt(file.read_text().replace(",", " ").splitlines()), read_boxes(file)
        present = expected[:, 2] > 0
        assert np.array_equal(has_box(boxes), present), file
        if expected.shape[1] == 4:
            assert np.array_equal(boxes[present], expected[present]), file
        else:
            assert np.allclose(boxes[:, 0] + boxes[:, 2], expected[:, ::2].max(axis=1)), file
