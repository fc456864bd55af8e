"""`uav-follow track`: track one target through a video or an image directory."""

import argparse
import contextlib
import logging
import re
from pathlib import Path

from uav_follow.errors import ParameterError
from uav_follow.geometry.box import Box

_logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    # Without this, argparse parses the box -5,10,20,40 as an option.
    parser._negative_number_matcher = re.compile(r"-\.?\d")
    add = parser.add_argument
    add("source", type=Path, metavar="SOURCE", help="a video, image directory or dataset sequence")
    add(
        "--box",
        metavar="X,Y,W,H",
        help="target box in the first frame, in pixels (default: the first ground-truth box)",
    )
    add("--tracker", default="auto", metavar="NAME", help="a tracker's name, or module:Class (default: auto)")
    add("--out", type=Path, required=True, metavar="FILE", help="one x,y,w,h row per frame; zeros for no box")
    add("--video", type=Path, metavar="FILE", help="also write a video with the box and the state overlaid")
    add("--fps", type=float, help="frame rate in Hz (default: from the video or dataset, else 30)")


def run(arguments: argparse.Namespace) -> int:
    from tqdm import tqdm

    from uav_follow.evaluation.drawing import draw_tracker_step
    from uav_follow.evaluation.run import run_tracker
    from uav_follow.sources.annotations import format_box_row
    from uav_follow.sources.datasets import open_sequence
    from uav_follow.sources.file_io import write_atomically
    from uav_follow.sources.outputs import check_outputs
    from uav_follow.sources.video.writer import VideoWriter
    from uav_follow.tracking.registry import create_tracker

    box = None if arguments.box is None else Box.from_text(arguments.box)
    sequence = open_sequence(arguments.source, arguments.fps, require_ground_truth=box is None)
    start = (0, box) if box else sequence.get_initial_box()
    if start is None:
        raise ParameterError(f"{arguments.source}: found no single-target ground truth; give --box X,Y,W,H")
    start_index, initial_box = start
    frames, truth = sequence.frames, sequence.ground_truth
    check_outputs(
        {"--out": arguments.out, "--video": arguments.video}, frames.files + ([truth.file] if truth else [])
    )
    steps = run_tracker(
        create_tracker(arguments.tracker), frames.read(allow_corrupt=True), initial_box, start_index
    )
    frame_count = box_count = 0
    with contextlib.ExitStack() as stack:
        result_file = stack.enter_context(
            stack.enter_context(write_atomically(arguments.out)).open("w", encoding="utf-8")
        )
        video = arguments.video and stack.enter_context(VideoWriter(arguments.video, frames.fps))
        progress = tqdm(steps, total=len(frames), unit="frame", leave=False, disable=None)
        for step in stack.enter_context(progress):
            result_file.write(format_box_row(step.box))
            frame_count += 1
            box_count += step.box is not None
            if video:
                video.write(draw_tracker_step(step), step.frame.stamp_s)
    _logger.info("wrote %s: a box on %d of %d frames", arguments.out, box_count, frame_count)
    return 0
