"""The ground team's page: one self-contained file with each person's image, last position and map link."""

import base64
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from uav_follow.console.base_map import render_base_map
from uav_follow.evaluation.templates import load_template
from uav_follow.flight_report import exports, plots
from uav_follow.flight_report.flight import Flight, TargetObservation, TimedPosition, split_segments
from uav_follow.geometry.box import Box
from uav_follow.locate.annotated_video import draw_marker
from uav_follow.locate.project import LocateResult
from uav_follow.messages.picture import Image
from uav_follow.vision.drawing import GREEN
from uav_follow.vision.tone_mapping import convert_to_bgr8

# The side of a close-up in box sizes, and the longer side of each image in the page.
_CLOSE_UP_SCALE, _CLOSE_UP_PX, _OVERVIEW_PX = 2.5, 360, 960
_JPEG_QUALITY = 85


class PersonSummary(NamedTuple):
    """A person's last observation, and JPEG data URLs: as selected, as last seen, and that whole frame."""

    last: TargetObservation
    segments: list[list[TargetObservation]]
    selected_image: str
    last_image: str
    overview_image: str


def render_team_page(result: LocateResult, metadata: exports.TrackMetadata, base_map: Path | None) -> str:
    people = {
        number: _summarize_person(result, number)
        for number, track in result.ground_tracks.items()
        if track.observations
    }
    # The map covers the tracks and the corners of each circle's bounding square.
    corners = [
        TimedPosition(0.0, last.east_m + sign * last.radius_m, last.north_m + sign * last.radius_m, 0.0)
        for last in (person.last for person in people.values())
        for sign in (-1, 1)
    ]
    projection = plots.MapProjection(Flight("", vehicle=corners, observations=result.observations))
    template = load_template("locate/team_page.html.j2")
    return template.render(
        video_name=result.recording.frames.path.name,
        duration_s=float(result.recording.stamps_s[-1]),
        metadata=metadata,
        people=people,
        unlocated_numbers=sorted(result.ground_tracks.keys() - people.keys()),
        plots=plots,
        map=projection,
        base_map=base_map and render_base_map(base_map, result.path.origin, projection.bounds_m),
    )


def _summarize_person(result: LocateResult, number: int) -> PersonSummary:
    observations, boxes = result.ground_tracks[number].observations, result.image_tracks[number].boxes
    selected_index = min(index for index, box in result.selections[number].items() if box)
    last_index = max(observations)
    selected_box, last_box = boxes[selected_index], boxes[last_index]
    assert selected_box and last_box
    frames = result.recording.frames.read([selected_index, last_index])
    selected_image, last_image = (convert_to_bgr8(frame.image) for frame in frames)
    scale = min(_OVERVIEW_PX / max(last_image.shape[:2]), 1.0)
    overview = cv2.resize(last_image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    draw_marker(overview, Box(*(scale * value for value in last_box)), GREEN, 3)
    images = _crop_close_up(selected_image, selected_box), _crop_close_up(last_image, last_box), overview
    return PersonSummary(
        observations[last_index], split_segments(list(observations.values())), *map(_encode_data_url, images)
    )


def _crop_close_up(image: Image, box: Box) -> Image:
    side_px = max(round(_CLOSE_UP_SCALE * max(box.w, box.h)), 16)
    patch = cv2.getRectSubPix(image, (side_px, side_px), box.center)
    interpolation = cv2.INTER_CUBIC if side_px < _CLOSE_UP_PX else cv2.INTER_AREA
    return np.asarray(cv2.resize(patch, (_CLOSE_UP_PX, _CLOSE_UP_PX), interpolation=interpolation))


def _encode_data_url(image: Image) -> str:
    jpeg = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1]
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg.tobytes()).decode()}"
