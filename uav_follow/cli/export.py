"""`uav-follow export`: write simulated scenes as a tracking dataset, or as drone videos with telemetry."""

import argparse
import itertools
import re
from pathlib import Path

from uav_follow.errors import ParameterError, create_unknown_name_error

_DEFAULT_SCENES = ["s1", "s2", "s3", "s4", "s5", "thermal"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "scenes",
        nargs="*",
        default=_DEFAULT_SCENES,
        metavar="SCENE",
        help="s1 to s5, thermal, or any scenario of simulate (default: s1 to s5 and thermal)",
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="output directory")
    parser.add_argument(
        "--srt",
        nargs="?",
        const="enterprise",
        metavar="MODEL",
        help="write each scene as an MP4 video with the subtitles of a DJI model: enterprise (the default) "
        "or phantom4_rtk, with gimbal attitude; mavic3, air2s or mini, without",
    )
    parser.add_argument(
        "--split",
        choices=("train", "val", "test"),
        default="test",
        help="split directory to create in DIR (default: test)",
    )
    parser.add_argument(
        "--density",
        nargs="+",
        default=["medium"],
        help="sparse (over 1 m apart), medium (1 m, the default), dense (shoulder to shoulder) or all",
    )
    parser.add_argument(
        "--seed", nargs="+", type=int, default=[0], metavar="N", help="one sequence per seed (default: 0)"
    )
    parser.add_argument(
        "--boxes",
        choices=("body", "head"),
        default="body",
        help="annotated region; always body for thermal (default: body)",
    )
    parser.add_argument(
        "--size",
        default="1280x720",
        metavar="WxH",
        help="up to 4096x2160; thermal is always 640x512 (default: 1280x720)",
    )
    parser.add_argument(
        "--camera",
        choices=("auto", "hover", "follow", "orbit", "flyby", "nadir"),
        default="auto",
        help="camera motion; auto hovers if the target stays nearby and else follows (default: auto)",
    )
    parser.add_argument(
        "--height", dest="height_m", default=15.0, metavar="M", help="camera height in meters (default: 15)"
    )
    parser.add_argument(
        "--thermal-bits",
        choices=("8", "16"),
        default="8",
        help="bit depth; 16 writes PNG, not JPEG (default: 8)",
    )
    parser.add_argument(
        "--seconds", type=float, default=0.0, metavar="S", help="truncate each scene to S seconds"
    )


def run(arguments: argparse.Namespace) -> int:
    from tqdm import tqdm

    from uav_follow.sim.dji_telemetry import DJI_MODELS
    from uav_follow.sim.export import export_scenes
    from uav_follow.sim.scenarios import DENSITIES
    from uav_follow.sim.scenes import Scene, SceneOptions
    from uav_follow.sim.video_export import export_video, get_video_paths
    from uav_follow.sources.outputs import check_absent

    if arguments.srt not in (None, *DJI_MODELS):
        raise create_unknown_name_error("DJI model", arguments.srt, DJI_MODELS)
    size = re.fullmatch(r"(\d+)[xX](\d+)", arguments.size)
    if not size:
        raise ParameterError(
            f"--size must be width x height in pixels, such as 3840x2160, not '{arguments.size}'"
        )
    values = {
        name: getattr(arguments, name) for name in ("boxes", "camera", "height_m", "thermal_bits", "seconds")
    }
    options = [
        SceneOptions.from_values({**values, "width": size[1], "height": size[2], "density": density})
        for density in (DENSITIES if "all" in arguments.density else arguments.density)
    ]
    # Build every scene first, to reject invalid input early. Keying by name drops duplicates, because only
    # crowd scenes depend on density.
    scenes_by_name = {}
    for scene_arguments in itertools.product(arguments.scenes, arguments.seed, options):
        scene = Scene(*scene_arguments)
        scenes_by_name[scene.name] = (len(scene), scene_arguments)
        for path in get_video_paths(scene, arguments.out) if arguments.srt else ():
            check_absent(path)
    frame_count = sum(length for length, _ in scenes_by_name.values())
    directory = arguments.out if arguments.srt else arguments.out / arguments.split
    scenes = (Scene(*scene_arguments) for _, scene_arguments in scenes_by_name.values())
    with tqdm(total=frame_count, unit="frame", disable=None, leave=False) as progress:
        if arguments.srt:
            for scene in scenes:
                export_video(scene, DJI_MODELS[arguments.srt], directory, progress.update)
        else:
            export_scenes(scenes, directory, progress.update)
    count = len(scenes_by_name)
    print(f"wrote {count} sequence{'s' * (count > 1)}, {frame_count} frames, to {directory}")
    return 0
