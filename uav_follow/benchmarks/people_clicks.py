"""The IoU between the box that point selection produces from a click and the true box."""

import argparse
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from uav_follow.detection.parameters import PeopleParameters
from uav_follow.detection.point_selection import estimate_box_at_point
from uav_follow.detection.stage import PeopleStage
from uav_follow.geometry.box import Box
from uav_follow.messages.picture import DetectionArray, Frame, MotionDetections, PersonTracks
from uav_follow.sim.scenes import Scene, SceneOptions
from uav_follow.sources.datasets import open_dataset
from uav_follow.vision.frame_buffer import FrameBuffer

SCENES = ("stand", "walk", "errands", "run", "slope", "toward", "s1", "s3", "thermal")
_SCENE_FPS = 10
_MIN_VISIBLE_FRACTION = 0.7
_PERIOD_S = 1.5
# The detector dominates the run time, so it runs only for this long before each click.
_DETECTOR_LEAD_S = 0.65
SNAPSHOTS_PER_CLIP, _CLICKS_PER_SNAPSHOT = 4, 4
# Clicks are uniform from the shoulders to the knees: these (x, y) fractions of the true box.
_MIN_CLICK_FRACTIONS, _MAX_CLICK_FRACTIONS = (0.25, 0.2), (0.75, 0.75)
_SUCCESS_IOU = 0.5
_DETECTION_TYPES_BY_VARIANT: dict[str, tuple[type, ...]] = {
    "Image only": (),
    "With movers": (MotionDetections,),
    "And tracks": (MotionDetections, PersonTracks),
}

Clip = Iterable[tuple[Frame, Box | None]]


class Snapshot(NamedTuple):
    """The frames, the latest detections and the true box at the time of a click."""

    frame_buffer: FrameBuffer
    detections: list[DetectionArray]
    truth: Box


def iterate_snapshots(clip: Clip) -> Iterator[Snapshot]:
    frame_buffer, stage, due_s, count = FrameBuffer(), PeopleStage(PeopleParameters()), _PERIOD_S, 0
    latest: dict[type, DetectionArray] = {}
    for frame, truth in clip:
        stamp_s = frame.stamp_s
        frame_buffer.add_frame(frame, stamp_s)
        stage.set_requested_outputs(
            {MotionDetections, PersonTracks} if stamp_s > due_s - _DETECTOR_LEAD_S else {MotionDetections}
        )
        latest |= {
            type(message): message
            for message in stage.handle_message(frame, stamp_s)
            if isinstance(message, DetectionArray)
        }
        if stamp_s >= due_s:
            due_s, count = stamp_s + _PERIOD_S, count + 1
            if truth:
                yield Snapshot(frame_buffer, list(latest.values()), truth)
        if count == SNAPSHOTS_PER_CLIP:
            return


def iterate_simulated_clips(seed: int) -> Iterator[tuple[str, Clip]]:
    for name in SCENES:
        scene = Scene(name, seed, SceneOptions(thermal_bits="16"))
        group = "thermal" if name == "thermal" else "crowds" if scene.density else "walks"
        yield f"simulated {group}", _subsample_scene(scene)


def _subsample_scene(scene: Scene) -> Clip:
    for index in range(0, len(scene), int(scene.fps / _SCENE_FPS)):
        label = scene.compute_label(index)
        yield scene.render_frame(index), label.box if label.visible_share > _MIN_VISIBLE_FRACTION else None


def iterate_dataset_clips(directory: Path) -> Iterator[tuple[str, Clip]]:
    """Yield a dataset's sequences, each with its name up to the first underscore as its group."""
    for entry in open_dataset(directory).entries:
        sequence = entry.load()
        assert sequence.ground_truth is not None
        rows = zip(sequence.ground_truth.boxes.tolist(), sequence.ground_truth.visible, strict=True)
        boxes = (Box(*row) if is_visible else None for row, is_visible in rows)
        yield entry.name.partition("_")[0], zip(sequence.frames, boxes, strict=False)


def draw_click_points(truth: Box, generator: np.random.Generator) -> list[list[float]]:
    """Return random click positions inside the true box, in pixels."""
    fractions = generator.uniform(_MIN_CLICK_FRACTIONS, _MAX_CLICK_FRACTIONS, (_CLICKS_PER_SNAPSHOT, 2))
    return list((truth[:2] + fractions * truth[2:]).tolist())


def evaluate_clicks(arguments: argparse.Namespace) -> None:
    generator = np.random.default_rng(arguments.seed)
    ious: dict[str, list[list[float]]] = defaultdict(list)
    cpu_times_ms = []
    for group, clip in (
        iterate_dataset_clips(arguments.footage)
        if arguments.footage
        else iterate_simulated_clips(arguments.seed)
    ):
        for frame_buffer, latest, truth in iterate_snapshots(clip):
            for x_px, y_px in draw_click_points(truth, generator):
                ious[group].append([])
                for message_types in _DETECTION_TYPES_BY_VARIANT.values():
                    start_s = time.thread_time()
                    box = estimate_box_at_point(
                        frame_buffer,
                        x_px,
                        y_px,
                        None,
                        [message for message in latest if type(message) in message_types],
                    )
                    cpu_times_ms.append(1e3 * (time.thread_time() - start_s))
                    ious[group][-1].append(box.iou(truth))
    print(f"Mean IoU, and the fraction of clicks with IoU >= {_SUCCESS_IOU}:\n")
    print(
        f"| Clips | Clicks | {' | '.join(_DETECTION_TYPES_BY_VARIANT)} |\n"
        + "|---" * (2 + len(_DETECTION_TYPES_BY_VARIANT))
        + "|"
    )
    ious["all"] = [row for rows in ious.values() for row in rows]
    for group, rows in ious.items():
        cells = [
            f"{column.mean():.2f}, {np.mean(column >= _SUCCESS_IOU):.0%}" for column in np.transpose(rows)
        ]
        print(f"| {group} | {len(rows)} | {' | '.join(cells)} |")
    print(
        f"\nCPU time per click: median {np.median(cpu_times_ms):.0f} ms, maximum {max(cpu_times_ms):.0f} ms."
    )
