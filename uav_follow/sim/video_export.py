"""Export of a scene as a drone records it: a video and its DJI subtitles, with the ground truth."""

from collections.abc import Callable
from pathlib import Path

from uav_follow.sim.dji_telemetry import WORLD_ORIGIN, DjiModel, format_srt
from uav_follow.sim.scenes import Scene
from uav_follow.sources.annotations import format_box_row
from uav_follow.sources.file_io import write_text
from uav_follow.sources.video.writer import VideoWriter


def get_video_paths(scene: Scene, directory: Path) -> tuple[Path, ...]:
    """Return the paths of the video, the subtitles and the ground truth."""
    return tuple(directory / f"{scene.name}{suffix}" for suffix in (".mp4", ".SRT", ".truth.csv"))


def format_scene_srt(scene: Scene, model: DjiModel) -> str:
    return format_srt(
        model,
        lambda time_s: scene.get_camera_pose(time_s * scene.fps),
        scene.camera,
        len(scene),
        scene.fps,
        scene.seed,
    )


def export_video(scene: Scene, model: DjiModel, directory: Path, on_frame: Callable[[], object]) -> None:
    video_path, subtitle_path, truth_path = get_video_paths(scene, directory)
    rows = ["time_s,latitude_deg,longitude_deg,x,y,w,h\n"]
    with VideoWriter(video_path, scene.fps) as writer:
        for frame, label in scene:
            writer.write(frame.image)
            latitude_deg, longitude_deg, _ = WORLD_ORIGIN.to_geodetic(
                scene.world.get_target_position(frame.stamp_s)
            )
            rows.append(
                f"{frame.stamp_s:.3f},{latitude_deg:.7f},{longitude_deg:.7f},{format_box_row(label.box)}"
            )
            on_frame()
    write_text(subtitle_path, format_scene_srt(scene, model))
    write_text(truth_path, "".join(rows))
