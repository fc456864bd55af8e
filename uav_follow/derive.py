"""Derive an RGB-D sequence (in the layout of DepthTrack and CDTB) or target masks from a sequence.

Files are written atomically, an interrupted run resumes, and files of another origin are never modified.
"""

import hashlib
import math
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from uav_follow.depth.model import DepthModel, Disparity
from uav_follow.depth.parameters import ModelParameters
from uav_follow.errors import InputFileError
from uav_follow.geometry.box import Box
from uav_follow.messages.picture import Frame, Image
from uav_follow.models.export import load_pretrained
from uav_follow.sources.annotations import format_box_row
from uav_follow.sources.datasets import file_names
from uav_follow.sources.file_io import read_text, write_atomically, write_text
from uav_follow.sources.frames import FrameSource, ImageFrameSource
from uav_follow.sources.outputs import check_origin
from uav_follow.sources.sequence import Sequence
from uav_follow.vision.tone_mapping import convert_to_bgr8

# A source file is identified by its name, its size and this many leading bytes.
_SAMPLED_BYTES = 4096


class DerivedSequence:
    """Tracks which frames are complete.

    A PNG in the subdirectory `channel` marks a frame as complete. `other_names` lists the other outputs.
    `settings` is hashed with the source files, to recognize output of the same origin.
    """

    def __init__(
        self,
        directory: Path,
        channel: str,
        frames: FrameSource,
        settings: bytes,
        other_names: Iterable[str] = (),
    ):
        self.directory = directory
        self.written_count = 0
        self.is_complete = False
        self._channel, self._frames = channel, frames
        digest = hashlib.sha256(settings + b"%d" % len(frames))
        for file in frames.files:
            with file.open("rb") as stream:
                digest.update(os.fsencode(f"{file.name} {file.stat().st_size}") + stream.read(_SAMPLED_BYTES))
        self._digest = digest.hexdigest()
        self._digest_path = directory / f".derived-{channel}"
        recorded_digest = read_text(self._digest_path) if self._digest_path.is_file() else "unknown"
        for name in (channel, *other_names):
            check_origin(directory / name, recorded_digest, self._digest)

    def get_frame_path(self, index: int, channel: str = "", suffix: str = ".png") -> Path:
        return self.directory / (channel or self._channel) / f"{index + 1:08d}{suffix}"

    def iterate_missing_frames(self, limit: int | None) -> Iterator[tuple[int, Frame]]:
        """Yield the index and the frame of up to `limit` incomplete frames."""
        write_text(self._digest_path, self._digest)
        missing = [index for index in range(len(self._frames)) if not self.get_frame_path(index).is_file()]
        indices = missing[:limit]
        frames = tqdm(
            self._frames.read(indices), self.directory.name, len(indices), False, unit="frame", disable=None
        )
        with frames:
            for index, frame in zip(indices, frames, strict=False):
                yield index, frame
                self.written_count += 1
        if self.written_count < len(indices):
            raise InputFileError(f"{self._frames.path}: frame {indices[self.written_count] + 1} is corrupt")
        self.is_complete = len(indices) == len(missing)


def write_image(path: Path, image: Image) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(cv2.imencode(path.suffix, image)[1])


Segmenter = Callable[[Image, Box], NDArray[np.bool_]]

# SAM's masks are 256 x 256, so the image is cropped around a small target.
_CROP_SCALE = 3.0
_MIN_CROP_PX = 256


class SamSegmenter:
    """The Segment Anything Model (SAM) with a box prompt."""

    def __init__(self, model_name: str) -> None:
        self._model = load_pretrained("SamModel", model_name)
        self._processor = load_pretrained("SamProcessor", model_name)

    def __call__(self, image_bgr: Image, box: Box) -> NDArray[np.bool_]:
        import torch

        corners = [box.x, box.y, box.x + box.w, box.y + box.h]
        inputs = self._processor(
            image_bgr[..., ::-1].copy(),
            input_boxes=[[corners]],
            input_data_format="channels_last",
            return_tensors="pt",
        )
        device = "cuda" if torch.cuda.is_available() else "cpu"
        with torch.no_grad():
            scores = self._model.to(device)(**inputs.to(device), multimask_output=False).pred_masks.cpu()
        sizes = inputs["original_sizes"].cpu(), inputs["reshaped_input_sizes"].cpu()
        return np.asarray(self._processor.post_process_masks(scores, *sizes)[0][0, 0].numpy())


def derive_masks(
    sequence: Sequence,
    output_directory: Path,
    model_name: str,
    limit: int | None,
    load_segmenter: Callable[[str], Segmenter] = SamSegmenter,
) -> DerivedSequence:
    """Write masks with 255 on the target and 0 elsewhere. A frame without a box gets an empty mask."""
    truth, frames = sequence.ground_truth, sequence.frames
    if truth is None:
        raise InputFileError(
            f"{frames.path}: found no boxes to prompt with; give --boxes FILE, as `track` writes it"
        )
    truth.check_length(len(frames))
    output = DerivedSequence(
        output_directory, "masks", frames, "".join([model_name, *map(format_box_row, truth.boxes)]).encode()
    )
    segment = load_segmenter(model_name)
    for index, frame in output.iterate_missing_frames(limit):
        height, width = frame.image.shape[:2]
        mask = np.zeros((height, width), np.uint8)
        box = Box(*truth.boxes[index].tolist()).clip_to_image(width, height)
        if truth.visible[index] and box.area > 0:
            side_px = max(_CROP_SCALE * max(box.w, box.h), _MIN_CROP_PX)
            x, y, w, h = Box.from_center(*box.center, side_px, side_px).clip_to_image(width, height)
            left, top = int(x), int(y)
            crop = np.s_[top : math.ceil(y + h), left : math.ceil(x + w)]
            mask[crop][
                segment(convert_to_bgr8(frame.image[crop]), box._replace(x=box.x - left, y=box.y - top))
            ] = 255
        write_image(output.get_frame_path(index), mask)
    return output


# RGB-D trackers read millimeters, and clip at 10 m and at three times the median. This range is not clipped.
_MIN_DEPTH_MM, _MAX_DEPTH_MM = 2000, 6000
_ABSENT_ROW = "nan,nan,nan,nan\n"


def derive_depth(
    sequence: Sequence,
    output_directory: Path,
    parameters: ModelParameters,
    limit: int | None,
    load_model: Callable[[ModelParameters], DepthModel] = DepthModel,
) -> DerivedSequence:
    """Write color and depth images for up to `limit` incomplete frames."""
    model, frames = load_model(parameters), sequence.frames
    settings = parameters.path.read_bytes() + repr(parameters).encode()
    output = DerivedSequence(
        output_directory, "depth", frames, settings, ("color", "groundtruth.txt", file_names.VOT_SETTINGS)
    )
    if sequence.ground_truth:
        sequence.ground_truth.check_length(len(frames))
    files = frames.files if isinstance(frames, ImageFrameSource) else []
    for index, frame in output.iterate_missing_frames(limit):
        color_path = output.get_frame_path(index, "color", ".jpg")
        if files and files[index].suffix.lower() in (".jpg", ".jpeg") and frame.image.ndim == 3:
            with write_atomically(color_path) as temporary_path:
                shutil.copyfile(files[index], temporary_path)
        else:
            write_image(color_path, convert_to_bgr8(frame.image))
        write_image(output.get_frame_path(index), _encode_depth(model(frame.image), frame.image.shape[1::-1]))
    if output.is_complete:
        _write_metadata(sequence, output_directory)
    return output


def _encode_depth(disparity: Disparity, size: tuple[int, ...]) -> Image:
    """Encode disparity as 16-bit depth, normalized per frame, with 0 where it is not finite."""
    finite_values = disparity[np.isfinite(disparity)]
    if not (finite_values.size and np.ptp(finite_values) > 0):
        return np.zeros(size[::-1], np.uint16)
    normalized = (disparity - finite_values.min()) / np.ptp(finite_values)
    depth_mm = 1 / (1 / _MAX_DEPTH_MM + normalized * (1 / _MIN_DEPTH_MM - 1 / _MAX_DEPTH_MM))
    return np.asarray(np.rint(np.nan_to_num(cv2.resize(depth_mm, size), posinf=0, neginf=0)), np.uint16)


def _write_metadata(sequence: Sequence, output_directory: Path) -> None:
    """Write the metadata. It is written last, so that an incomplete sequence is not read as a short one."""
    if truth := sequence.ground_truth:
        rows = (
            format_box_row(box) if is_visible else _ABSENT_ROW
            for box, is_visible in zip(truth.boxes, truth.visible, strict=True)
        )
        write_text(output_directory / "groundtruth.txt", "".join(rows))
    settings = {
        "channels.color": "color/%08d.jpg",
        "channels.depth": "depth/%08d.png",
        "format": "default",
        # The VOT toolkit accepts only an integer.
        "fps": max(round(sequence.frames.fps), 1),
    }
    write_text(
        output_directory / file_names.VOT_SETTINGS,
        "".join(f"{key}={value}\n" for key, value in settings.items()),
    )
    index = output_directory.parent / file_names.SEQUENCE_LIST
    names = read_text(index).splitlines() if index.is_file() else []
    if sequence.ground_truth and output_directory.name not in names:
        write_text(index, "".join(f"{name}\n" for name in [*names, output_directory.name]))
