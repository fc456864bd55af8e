"""`uav-follow models`: list, download, build or export the optional models."""

import argparse

from uav_follow.depth.parameters import ModelParameters
from uav_follow.errors import OutputFileError, create_unknown_name_error
from uav_follow.models.catalog import MODELS, get_model_directory

_DPT_MODEL_ID = "Intel/dpt-swinv2-tiny-256"
_DPT_PARAMETERS = ModelParameters(depth_model="dpt-swin2-tiny")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    actions.add_parser("list", help="show each model's license and installation state").set_defaults(
        run_action=_list_models
    )
    get = actions.add_parser("get", help="download from the publisher, and verify the SHA-256")
    get.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(MODELS)} (default: all)")
    get.set_defaults(run_action=_download_models)
    build = actions.add_parser(
        "build", help="build TensorRT engines, and show each model's execution provider"
    )
    build.set_defaults(run_action=_build_engines)
    export = actions.add_parser(
        "export", help="export DPT-Swin2-Tiny-256 to ONNX; requires the pip extra 'sam'"
    )
    export.add_argument(
        "--source",
        default=_DPT_MODEL_ID,
        help=f"a Hugging Face model ID or a directory (default: {_DPT_MODEL_ID})",
    )
    export.set_defaults(run_action=_export_model)


def run(arguments: argparse.Namespace) -> int:
    arguments.run_action(arguments)
    return 0


def _list_models(arguments: argparse.Namespace) -> None:
    print(f"Model directory: {get_model_directory()}")
    for name, model in MODELS.items():
        print(f"{name:12}{model.state:11}{model.license:14}{model.purpose}, from {model.publisher}")
    state = "missing" if _DPT_PARAMETERS.unavailable_reason else "present"
    name = _DPT_PARAMETERS.depth_model
    print(f"{name} is {state}; `uav-follow models export` creates it from {_DPT_MODEL_ID} (MIT)")


def _download_models(arguments: argparse.Namespace) -> None:
    for name in set(arguments.names) - MODELS.keys():
        raise create_unknown_name_error("model", name, MODELS)
    for name in arguments.names or MODELS:
        model = MODELS[name]
        print(f"{name}: from {model.publisher}, under the {model.license} licence", flush=True)
        for file in model.files:
            file.download()
            print(f"  {file.path}")


def _export_model(arguments: argparse.Namespace) -> None:
    from uav_follow.models.export import export_dpt
    from uav_follow.sources.file_io import write_atomically

    path = _DPT_PARAMETERS.path
    if path.exists():
        raise OutputFileError(f"{path} already exists; move or delete it to export again")
    print(f"dpt-swin2-tiny: from {arguments.source}; Intel's weights are under the MIT licence", flush=True)
    with write_atomically(path) as temporary_path:
        export_dpt(arguments.source, temporary_path)
    print(f"  {path}; use it with depth_model:=dpt-swin2-tiny")


def _build_engines(arguments: argparse.Namespace) -> None:
    from uav_follow.models.inference import ModelSession
    from uav_follow.models.tracker_weights import SUBDIRECTORY, get_weights_directory
    from uav_follow.tracking.siamese_networks import NanoTrackNetwork

    # NanoTrack runs with our fine-tuned weights, and the appearance network in OpenCV.
    paths = sorted(
        path
        for path in get_model_directory().rglob("*.onnx")
        if path.parent.name not in ("nanotrack", SUBDIRECTORY)
    )
    print(
        f"Loading the models in {get_model_directory()}. A TensorRT engine takes minutes to build.",
        flush=True,
    )
    for path in paths:
        ModelSession(path, build_engine=True)
    if MODELS["nanotrack"].state == "present":
        NanoTrackNetwork(get_weights_directory(), build_engine=True)
