"""Export of scenes as a dataset in the layout of D-PTUAC and GOT-10k."""

import bisect
import os
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

import cv2
import numpy as np

from uav_follow.errors import OutputFileError
from uav_follow.sim.scenes import Label, Scene
from uav_follow.sources.outputs import check_absent

_JPEG_QUALITY = 92
# Upper bounds of the visible fraction for GOT-10k's cover levels 0 to 7. Level 8 is fully visible.
_COVER_LIMITS = (0.0, 0.15, 0.3, 0.45, 0.6, 0.75, 0.9, 1 - 1e-9)


def export_scenes(scenes: Iterable[Scene], split_directory: Path, on_frame: Callable[[], object]) -> None:
    """Write `scenes` to `split_directory` atomically. The directory must not exist."""
    check_absent(split_directory)
    temporary_directory = split_directory.with_name(f"{split_directory.name}.unfinished-{os.getpid()}")
    try:
        temporary_directory.mkdir(parents=True)
    except OSError as error:
        raise OutputFileError(f"cannot write {split_directory}: {error.strerror}") from error
    try:
        lines_by_file: dict[Path, list[str]] = {}
        names, attribute_rows = [], ["sequence,scenario,density"]
        for scene in scenes:
            labels = _write_frames(scene, temporary_directory / scene.name, on_frame)
            for name, lines in _format_annotations(scene, labels).items():
                lines_by_file[temporary_directory / scene.name / name] = lines
            names.append(scene.name)
            attribute_rows.append(f"{scene.name},{scene.scenario},{scene.density}")
        lines_by_file[temporary_directory / "attributes.csv"] = attribute_rows
        lines_by_file[temporary_directory / "list.txt"] = names
        # Ground truth is written last, so that a killed export leaves nothing that can be scored.
        for file, lines in lines_by_file.items():
            file.write_text("\n".join(lines) + "\n", encoding="utf-8")
        temporary_directory.rename(split_directory)
    finally:
        shutil.rmtree(temporary_directory, ignore_errors=True)


def _write_frames(scene: Scene, directory: Path, on_frame: Callable[[], object]) -> list[Label]:
    directory.mkdir()
    labels = []
    for number, (frame, label) in enumerate(scene, 1):
        # JPEG holds only 8 bits.
        is_jpeg = frame.image.dtype == np.uint8
        suffix, options = (".jpg", [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY]) if is_jpeg else (".png", [])
        (directory / f"{number:08d}{suffix}").write_bytes(cv2.imencode(suffix, frame.image, options)[1])
        labels.append(label)
        on_frame()
    return labels


def _format_annotations(scene: Scene, labels: list[Label]) -> dict[str, list[str]]:
    """Return the lines of each annotation file of a sequence, by file name."""
    return {
        "groundtruth.txt": [
            ",".join(f"{value:.2f}" for value in label.box) if label.box else "0,0,0,0" for label in labels
        ],
        "absence.label": [str(int(label.box is None)) for label in labels],
        "cover.label": [str(bisect.bisect_left(_COVER_LIMITS, label.visible_share)) for label in labels],
        "cut_by_image.label": [str(int(label.cut_by_image)) for label in labels],
        "meta_info.ini": [
            "[METAINFO]",
            f"anno_fps: {scene.fps:g}Hz",
            f"object_class: {'head' if scene.has_head_boxes else 'person'}",
            f"resolution: ({scene.camera.width}, {scene.camera.height})",
        ],
    }
