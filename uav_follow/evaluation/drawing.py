"""Annotation of the frames of a tracker's output video."""

from uav_follow.evaluation.run import TrackerStep
from uav_follow.messages.picture import Image
from uav_follow.vision.drawing import draw_box, draw_caption, get_track_state_color
from uav_follow.vision.tone_mapping import convert_to_bgr8


def draw_tracker_step(step: TrackerStep) -> Image:
    """Return a BGR copy of the frame, which the tracker may still reference, with the box and the state."""
    image = convert_to_bgr8(step.frame.image).copy()
    color, scale = get_track_state_color(step.state), max(image.shape[0] / 720, 0.6)
    if step.box:
        draw_box(image, step.box, color, round(2 * scale))
    draw_caption(image, f"{step.frame.stamp_s:.1f} s  {step.state}", color, 0.8 * scale)
    return image
