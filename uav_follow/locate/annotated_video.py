"""The video with each person's box, coordinates and radius."""

import bisect
from collections.abc import Callable
from pathlib import Path

from uav_follow.flight_report.flight import TargetObservation
from uav_follow.geometry.box import Box
from uav_follow.locate.project import LocateResult
from uav_follow.messages.picture import Image
from uav_follow.sources.telemetry.vehicle import get_pose_source
from uav_follow.sources.video.writer import VideoWriter
from uav_follow.vision import drawing
from uav_follow.vision.tone_mapping import convert_to_bgr8

_MAX_SIDE_PX = 1920
_PERSON_COLORS = (drawing.GREEN, drawing.BLUE, drawing.ORANGE, drawing.RED)
# The layout's units: the image is this wide, and a line of text this high.
_CANVAS_WIDTH, _TEXT_SIZE, _LINE_HEIGHT = 1280, 20, 28


def write_annotated_video(result: LocateResult, path: Path, on_frame: Callable[[], object]) -> None:
    """Write every frame, reduced to at most `_MAX_SIDE_PX`."""
    recording = result.recording
    frames, (width, height) = recording.frames, recording.image_size
    scale = min(_MAX_SIDE_PX / max(width, height), 1.0)
    if scale < 1:
        frames = frames.resize_frames((round(width * scale), round(height * scale)))
    located_indices = {number: list(track.observations) for number, track in result.ground_tracks.items()}
    notice = get_pose_source(recording.log).notice
    with VideoWriter(path, frames.fps) as writer:
        for index, frame in enumerate(frames.read(allow_corrupt=True)):
            image = convert_to_bgr8(frame.image).copy()
            canvas = drawing.Canvas(image, image.shape[1] / _CANVAS_WIDTH)
            lines = [(f"{frame.stamp_s:.1f} s  {notice}".strip(), drawing.WHITE)]
            for number, track in result.image_tracks.items():
                color = _PERSON_COLORS[(number - 1) % len(_PERSON_COLORS)]
                if box := track.interpolate_box(index, recording.stamps_s):
                    _draw_person(canvas, Box(*(scale * value for value in box)), number, color)
                indices = located_indices[number]
                if count := bisect.bisect_right(indices, index):
                    observation = result.ground_tracks[number].observations[indices[count - 1]]
                    lines.append((_describe_position(observation, frame.stamp_s), color))
            _draw_lines(canvas, lines)
            writer.write(image, frame.stamp_s)
            on_frame()


def draw_marker(image: Image, box: Box, color: drawing.Color, thickness_px: int) -> Box:
    """Draw a rectangle around `box` that leaves a small person uncovered, and return it."""
    margin_px = 2 * thickness_px + 0.1 * max(box.w, box.h)
    outline = Box.from_center(*box.center, box.w + 2 * margin_px, box.h + 2 * margin_px)
    drawing.draw_box(image, outline, color, thickness_px)
    return outline


def _draw_person(canvas: drawing.Canvas, box: Box, number: int, color: drawing.Color) -> None:
    outline = draw_marker(canvas.image, box, color, max(round(2 * canvas.unit_px), 1))
    canvas.draw_text(
        str(number), outline.x / canvas.unit_px, outline.y / canvas.unit_px - 6, _TEXT_SIZE, color
    )


def _describe_position(observation: TargetObservation, stamp_s: float) -> str:
    age_s = stamp_s - observation.time_s
    return (
        f"Person {observation.selection}: {observation.latitude_deg:.6f}, {observation.longitude_deg:.6f} "
        f"within {observation.radius_m:.0f} m{f', last seen {age_s:.0f} s ago' * (age_s >= 1)}"
    )


def _draw_lines(canvas: drawing.Canvas, lines: list[tuple[str, drawing.Color]]) -> None:
    width = max(canvas.measure_text_width(text, _TEXT_SIZE) for text, _ in lines)
    panel = canvas.draw_panel(Box(0, 0, width + 20, _LINE_HEIGHT * len(lines) + 10))
    for row, (text, color) in enumerate(lines, 1):
        panel.draw_text(text, 10, _LINE_HEIGHT * row - 2, _TEXT_SIZE, color)
