"""Fuzz tests: each randomly corrupted input file is either read or rejected with a one-line InputError."""

import os
import random
import re
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import pytest
from support.tiny_clips import (
    format_true_boxes,
    write_anti_uav_labels,
    write_clip,
    write_file,
    write_frames,
    write_got10k_split,
)

from uav_follow.errors import InputError, InputFileError, MessageError
from uav_follow.evaluation.attributes import read_attribute_table
from uav_follow.evaluation.run import get_initialization
from uav_follow.ros.bringup.graph import describe_graph
from uav_follow.sources.annotations import read_boxes
from uav_follow.sources.calibration import read_calibration
from uav_follow.sources.datasets import open_dataset
from uav_follow.sources.frames import decode_image

REPOSITORY_ROOT = Path(__file__).parents[2]
ITERATION_COUNT = int(os.environ.get("FUZZ_ROUNDS", 100))
FUZZ_TOKENS = (
    *" \n\r\0,;\t\"':-[]{}#%²é",
    *("", "&a ", "*a", "? ", "0", "-1", "1.5", "1e400", "nan", "inf", "null", "true", "[]", "{}"),
    *("9" * 30, "9" * 5000, "[" * 1100),
)
CALIBRATION = """image_width: 640
image_height: 480
camera_matrix: {rows: 3, cols: 3, data: [500, 0, 320, 0, 500, 240, 0, 0, 1]}
distortion_model: plumb_bob
distortion_coefficients:
  data: [-0.1, 0, 0, 0, 0]
"""


def corrupt_text(content, rng):
    tokens = re.findall(r"[\w.]+|\W", content)
    for _ in range(rng.randint(1, 2)):
        start = rng.randrange(len(tokens))
        tokens[start : start + rng.choice((0, 1, 1, 1, 4))] = [rng.choice(FUZZ_TOKENS)]
    return "".join(tokens)


def read_dataset(directory):
    for entry in open_dataset(directory).entries:
        get_initialization(entry.load())


def write_got10k_dataset(directory):
    write_got10k_split(directory, ["a"], 3)
    write_file(directory / "a/meta_info.ini", "[METAINFO]\nanno_fps: 15Hz\nobject_class: person\n")


def write_anti_uav_dataset(directory):
    write_frames(directory / "a", 3)
    write_anti_uav_labels(directory / "a", [1, 0, 1], OC=[0, 1, 0])


def write_mot_dataset(directory):
    write_frames(directory / "a/img1", 3)
    write_file(directory / "a/seqinfo.ini", "[Sequence]\nframeRate=14\n")
    write_file(directory / "a/gt/gt.txt", "".join(f"{frame},1,10,20,16,16,1,1,0.5\n" for frame in (1, 2, 3)))


def write_uav123_dataset(directory):
    write_frames(directory / "data_seq/UAV123/walk", 6)
    write_file(
        directory / "configSeqs.m", "struct('name','walk_2','path','walk','startFrame',3,'endFrame',5,'nz',6)"
    )
    write_file(directory / "anno/UAV123/walk_2.txt", format_true_boxes([2, 3, 4]))
    write_file(directory / "anno/UAV123/att/walk_2.txt", "0,0,0,1,0,0,0,0,0,0,0,1")


def write_vot_dataset(directory):
    write_frames(directory / "a/color", 2)
    write_file(directory / "a/groundtruth.txt", "10,20,26,20,26,36,10,36\n" * 2)
    write_file(directory / "a/camera_motion.tag", "0\n1\n")
    write_file(directory / "a/sequence", "fps=30\n")


def create_file_writer(content):
    return lambda directory: write_file(directory / "file", content)


FOLLOW_YAML = (REPOSITORY_ROOT / "config/follow.yaml").read_text()
DATASET_WRITERS = {
    "got": write_got10k_dataset,
    "anti_uav": write_anti_uav_dataset,
    "mot": write_mot_dataset,
    "uav123": write_uav123_dataset,
    "vot": write_vot_dataset,
}
READERS = {
    **{name: (write_dataset, read_dataset) for name, write_dataset in DATASET_WRITERS.items()},
    "results": (
        create_file_writer(format_true_boxes(range(3))),
        lambda directory: read_boxes(directory / "file", is_result_file=True),
    ),
    "calibration": (
        create_file_writer(CALIBRATION),
        lambda directory: read_calibration(directory / "file").unproject_rays([[1, 2]]),
    ),
    "parameters": (
        create_file_writer(re.sub(r" *#.*\n", "", FOLLOW_YAML)),
        lambda directory: describe_graph("follow", {"params_file": str(directory / "file")}),
    ),
    "attributes": (
        create_file_writer("sequence,density,first_frame,last_frame\na,dense,1,2\nb,sparse,,\n"),
        lambda directory: read_attribute_table(directory / "file", ["a", "b"]),
    ),
}


@pytest.mark.parametrize("file_type", READERS)
@pytest.mark.slow
def test_corrupted_file_is_read_or_rejected_in_one_line(tmp_path, file_type):
    create, read = READERS[file_type]
    create(tmp_path)
    read(tmp_path)
    files = sorted(path for path in tmp_path.rglob("*") if path.is_file() and path.suffix != ".jpg")
    rng, error_messages = random.Random(file_type), []
    for _ in range(ITERATION_COUNT):
        file = rng.choice(files)
        original = file.read_text()
        write_file(file, corrupt_text(original, rng))
        try:
            read(tmp_path)
        except InputError as error:
            error_messages.append(str(error))
        write_file(file, original)
    assert error_messages
    assert [text for text in error_messages if len(text.splitlines()) > 1] == []


def encode_png_with_header_size(side_px):
    def encode_chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    header = b"IHDR" + struct.pack(">IIBBBBB", side_px, side_px, 8, 0, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        map(encode_chunk, (header, b"IDAT" + zlib.compress(b"\0"), b"IEND"))
    )


def test_image_above_the_opencv_size_limit_is_rejected():
    with pytest.raises(MessageError, match="a side above 8192 pixels"):
        decode_image(encode_png_with_header_size(100_000))


@pytest.mark.slow
def test_command_rejects_an_oversized_image_by_its_header(tmp_path):
    (tmp_path / "1.png").write_bytes(encode_png_with_header_size(9000))
    arguments = ["track", tmp_path, "--box", "1,1,9,9", "--out", tmp_path / "out.txt"]
    arguments += ["--tracker", "examples.template_tracker:TemplateTracker"]
    process = subprocess.run(
        [sys.executable, "-m", "uav_follow", *arguments], cwd=REPOSITORY_ROOT, capture_output=True, text=True
    )
    assert process.returncode == 2
    assert "1.png: the image's header is corrupt, or states a side above 8192 pixels" in process.stderr


def test_oversized_text_file_is_rejected_before_reading(tmp_path):
    write_clip(tmp_path)
    os.truncate(tmp_path / "groundtruth.txt", 100_000_001)
    with pytest.raises(InputFileError, match=r"groundtruth\.txt: larger than the limit of 100 MB"):
        read_dataset(tmp_path)
