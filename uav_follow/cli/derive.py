"""`uav-follow derive`: generate depth images or target masks for a sequence or a dataset."""

import argparse
import functools
import logging
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from uav_follow.cli.dataset_options import add_selection_arguments, select_sequences
from uav_follow.cli.main import parse_assignments
from uav_follow.depth.parameters import ModelParameters
from uav_follow.errors import BAD_INPUT_EXIT_STATUS, EnvironmentSetupError, InputError, ParameterError

if TYPE_CHECKING:
    from uav_follow.derive import DerivedSequence
    from uav_follow.sources.sequence import Sequence

# Derives up to a number of frames of a sequence, into a directory.
_Deriver = Callable[["Sequence", Path, int | None], "DerivedSequence"]

_DEFAULT_SAM_MODEL = "facebook/sam-vit-base"

_logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    subparsers = parser.add_subparsers(required=True, dest="output_type", metavar="TYPE")
    depth = subparsers.add_parser("depth", help="an RGB-D sequence in the DepthTrack and VOT layout")
    masks = subparsers.add_parser("masks", help="per-frame target masks from SAM, prompted with the boxes")
    for subparser in (depth, masks):
        add = subparser.add_argument
        add("source", type=Path, metavar="SOURCE", help="a video, image directory, sequence or dataset")
        add_selection_arguments(subparser)
        add(
            "--out",
            type=Path,
            default="out/derived",
            metavar="DIR",
            help="write to DIR/NAME, or DIR/DATASET/NAME (default: out/derived)",
        )
        add(
            "--boxes", type=Path, metavar="FILE", help="one x,y,w,h row per frame (default: the ground truth)"
        )
        add("--limit", type=int, metavar="N", help="process at most N more frames; the next run resumes")
    depth.add_argument("--model", default="midas", help="midas (default), dpt-swin2-tiny, or a .onnx file")
    depth.add_argument(
        "assignments", nargs="*", metavar="NAME:=VALUE", help="depth_* parameters of a custom model"
    )
    masks.add_argument(
        "--model",
        default=_DEFAULT_SAM_MODEL,
        help=f"a Hugging Face model ID or a directory (default: {_DEFAULT_SAM_MODEL})",
    )


def run(arguments: argparse.Namespace) -> int:
    from uav_follow.sources.datasets import is_dataset_directory

    if arguments.limit is not None and arguments.limit < 1:
        raise ParameterError(f"--limit must be 1 or more, not {arguments.limit}")
    derive = _create_deriver(arguments)
    has_selection = arguments.split or arguments.sequences or arguments.modality
    if has_selection or is_dataset_directory(arguments.source):
        return _derive_dataset(arguments, derive)
    sequence = _open_sequence(arguments)
    _log_output(arguments, derive(sequence, arguments.out / sequence.name, arguments.limit))
    return 0


def _create_deriver(arguments: argparse.Namespace) -> _Deriver:
    """Return the function for the output type. It loads its model once, when it first needs it."""
    from uav_follow.depth.model import DepthModel
    from uav_follow.derive import SamSegmenter, derive_depth, derive_masks

    if arguments.output_type == "masks":
        load_segmenter = functools.cache(SamSegmenter)
        return lambda sequence, path, limit: derive_masks(
            sequence, path, arguments.model, limit, load_segmenter
        )
    values = {"depth_model": arguments.model, **parse_assignments(arguments.assignments)}
    parameters, load_model = ModelParameters.from_values(values), functools.cache(DepthModel)
    return lambda sequence, path, limit: derive_depth(sequence, path, parameters, limit, load_model)


def _open_sequence(arguments: argparse.Namespace) -> "Sequence":
    from uav_follow.sources.annotations import read_boxes
    from uav_follow.sources.datasets import open_sequence
    from uav_follow.sources.sequence import GroundTruth

    sequence = open_sequence(arguments.source, require_ground_truth=arguments.boxes is None)
    if arguments.boxes is None:
        return sequence
    boxes = read_boxes(arguments.boxes, is_result_file=True)
    return replace(sequence, ground_truth=GroundTruth.from_boxes(arguments.boxes, boxes))


def _derive_dataset(arguments: argparse.Namespace, derive: _Deriver) -> int:
    """Derive each sequence. An invalid one is reported and skipped, and makes the exit status 2."""
    from uav_follow.sources.datasets import open_dataset

    if arguments.boxes:
        raise ParameterError(f"--boxes applies to one sequence, and {arguments.source} is a dataset")
    dataset = open_dataset(arguments.source, arguments.split, arguments.modality)
    dataset, limit, exit_status = select_sequences(dataset, arguments), arguments.limit, 0
    for entry in dataset.entries:
        try:
            output = derive(entry.load(), arguments.out / dataset.name / entry.name, limit)
        except (EnvironmentSetupError, ParameterError):
            raise
        except InputError as error:
            print(f"uav-follow: skipped {entry.name}: {error}", file=sys.stderr)
            exit_status = BAD_INPUT_EXIT_STATUS
            continue
        _log_output(arguments, output)
        if not output.is_complete:
            break
        limit = None if limit is None else limit - output.written_count
    return exit_status


def _log_output(arguments: argparse.Namespace, output: "DerivedSequence") -> None:
    _logger.info(
        "wrote %s for %d frames in %s; %s",
        *(arguments.output_type, output.written_count, output.directory),
        "the sequence is complete" if output.is_complete else "run again to resume",
    )
