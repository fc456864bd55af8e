"""The slow part of a selection by tap or by drawn box, separated so that another thread can run it."""

from dataclasses import dataclass

from uav_follow.detection.selection import CORRECTED, NO_PERSON, NoPersonError, correct_box, select_at_point
from uav_follow.errors import InputError
from uav_follow.geometry.box import Box
from uav_follow.messages.diagnostics import Reply
from uav_follow.messages.picture import DetectionArray
from uav_follow.tracking.interface import validate_selection
from uav_follow.vision.frame_buffer import FrameBuffer


@dataclass(frozen=True)
class PersonSearch:
    """Finds the person within `tolerance_px` of a point or of a box. It shares no state with the stage."""

    location: tuple[float, float] | Box
    # None for the newest of `frames`.
    stamp_s: float | None
    detections: list[DetectionArray]
    tolerance_px: float
    frames: FrameBuffer
    # The stage's count of direct selections and clears, any of which supersedes this search.
    command_count: int

    def find_person(self) -> tuple[Box | None, Reply]:
        """Return the person's box, or None, and the reply to the operator."""
        context = self.stamp_s, self.detections, self.tolerance_px
        try:
            if not isinstance(self.location, Box):
                x_px, y_px = self.location
                return select_at_point(self.frames, x_px, y_px, *context), Reply(True, "selected")
            drawn = validate_selection(next(self.frames.iterate_from(self.stamp_s))[0], self.location)
            box = correct_box(self.frames, drawn, *context)
        except InputError as error:
            return None, Reply(False, str(error), NO_PERSON if isinstance(error, NoPersonError) else "")
        if box == drawn:
            return box, Reply(True, "selected")
        return box, Reply(True, "selected, with the box corrected", CORRECTED)
