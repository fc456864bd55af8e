"""The choice of each frame's search windows: at the prediction, on a rival track, and in a global search."""

import cv2
import numpy as np

from uav_follow.geometry.arrays import Array, clamp
from uav_follow.geometry.box import Box
from uav_follow.tracking.appearance_model import AppearanceModel
from uav_follow.tracking.cell_features import compute_color_codes
from uav_follow.tracking.config import TrackerConfig
from uav_follow.tracking.search_window import SearchWindow
from uav_follow.tracking.track import Track
from uav_follow.tracking.track_manager import TrackManager
from uav_follow.vision.box_filter import BoxKalmanFilter
from uav_follow.vision.patch_sampler import PatchSampler

_MAX_WINDOW_COUNT = 3
# A rival gets a window from these log odds on. While the target is missing, so does any track but clutter.
_MIN_RIVAL_LOG_ODDS = -5.0
_RIVAL_PRIORITY_PER_S = 15.0
# The target may reappear at another distance, so successive windows try these scales.
_RIVAL_SCALES = (1.0, 1.2, 1.0, 1 / 1.2)
_SEARCH_SCALES = (1.0, 0.75, 1.0, 1.33)
_MAX_SCALE, _MAX_REGRESSED_SCALE = 2.0, 2.5
_GRID_SIZE = (64, 48)
# The fraction of a window, along each axis, that counts as searched.
_SEARCHED_FRACTION = 0.6


class SearchScheduler:
    """Spends a fixed budget of windows, so that the same input always gives the same result."""

    def __init__(self, tracks: TrackManager, appearance: AppearanceModel, config: TrackerConfig) -> None:
        self._tracks, self._appearance, self._config = tracks, appearance, config
        # The number of search frames since each grid cell was last searched.
        self._ages = np.ones(_GRID_SIZE[::-1], np.float32)
        self._rival_window_count = self._search_window_count = self._search_frame_count = 0

    def get_predicted_box(self, sampler: PatchSampler) -> Box:
        """Return the target's predicted box, with its center moved into the frame."""
        motion = self._tracks.target.motion
        center = clamp(motion.x, 0, sampler.width), clamp(motion.y, 0, sampler.height)
        return Box.from_center(*center, motion.w, motion.h)

    def select_windows(self, sampler: PatchSampler, last_box: Box, elapsed_s: float) -> list[SearchWindow]:
        """Return the windows, first that at the prediction. `last_box` has no camera motion compensation."""
        tracks, config, layout = self._tracks, self._config, self._appearance.layout
        motion = tracks.target.motion
        windows = [SearchWindow(sampler, self.get_predicted_box(sampler), layout)]
        is_missing = tracks.is_target_missing
        if not is_missing and not windows[0].is_covering(*last_box.center):
            # A camera that follows the target keeps it still in the image, whatever the background does.
            windows.append(SearchWindow(sampler, last_box, layout))
        if rival := self._select_rival(sampler, windows[0], is_missing):
            windows.append(
                SearchWindow(
                    sampler, self._scale_rival_box(rival) if is_missing else rival.motion.box, layout
                )
            )
        is_uncertain = tracks.time_since_confident_s - elapsed_s > config.global_search_delay_s
        if config.use_global_search and (
            is_missing or tracks.is_poorly_matched or (is_uncertain and tracks.statistics.is_crowded)
        ):
            prediction = motion if is_missing else tracks.confident_motion
            self._search_frame_count += 1
            if self._search_frame_count % 2:
                prediction = tracks.image_motion
            boxes = self._select_search_boxes(
                sampler, prediction, windows, _MAX_WINDOW_COUNT - (not is_missing)
            )
            windows += [SearchWindow(sampler, box, layout) for box in boxes]
        return windows

    def _select_rival(self, sampler: PatchSampler, window: SearchWindow, is_missing: bool) -> Track | None:
        def needs_window(track: Track) -> bool:
            if is_missing and (
                track.target_log_odds > 0 or track.identity_llr > self._config.max_clutter_llr
            ):
                return True
            is_covered = window.is_covering(*track.motion.box.center)
            return track.target_log_odds > _MIN_RIVAL_LOG_ODDS and not is_covered

        rivals = [
            track
            for track in self._tracks.distractors
            if needs_window(track) and sampler.compute_fraction_inside(track.motion.box) > 0
        ]
        return max(
            rivals,
            key=lambda track: track.target_log_odds + _RIVAL_PRIORITY_PER_S * track.time_since_hit_s,
            default=None,
        )

    def _scale_rival_box(self, rival: Track) -> Box:
        """Return the rival's own box, or in a crowd, where the network does not size it, a trial size."""
        target, motion = self._tracks.image_motion, rival.motion
        if not self._tracks.statistics.is_crowded:
            w, h = (
                clamp(side, target_side / _MAX_REGRESSED_SCALE, target_side * _MAX_REGRESSED_SCALE)
                for side, target_side in ((motion.w, target.w), (motion.h, target.h))
            )
            return Box.from_center(motion.x, motion.y, w, h)
        self._rival_window_count += 1
        scale = _RIVAL_SCALES[self._rival_window_count % len(_RIVAL_SCALES)] * motion.h / target.h
        scale = clamp(scale, 1 / _MAX_SCALE, _MAX_SCALE)
        return Box.from_center(motion.x, motion.y, target.w * scale, target.h * scale)

    def _select_search_boxes(
        self, sampler: PatchSampler, prediction: BoxKalmanFilter, windows: list[SearchWindow], max_count: int
    ) -> list[Box]:
        """Fill the budget with the grid cells that rank highest by prediction, color and age."""
        if len(windows) >= max_count:
            return []
        xs = (np.arange(_GRID_SIZE[0], dtype=np.float32) + 0.5) * sampler.width / _GRID_SIZE[0]
        ys = (np.arange(_GRID_SIZE[1], dtype=np.float32) + 0.5) * sampler.height / _GRID_SIZE[1]
        nis = (
            (xs - prediction.x) ** 2 + ((ys - prediction.y) ** 2)[:, None]
        ) / prediction.innovation_std_px**2
        priors = (0.02 + 1 / (1 + nis / 4) ** 2) * self._compute_color_saliency(sampler, prediction)
        self._ages += 1
        for window in windows:
            self._reset_ages(sampler, window.region)
        boxes = []
        for _ in range(max_count - len(windows)):
            row, column = np.unravel_index(np.argmax(priors * self._ages), priors.shape)
            center = float(xs[column]), float(ys[row])
            self._reset_ages(sampler, Box.from_center(*center, windows[0].region.w, windows[0].region.h))
            self._search_window_count += 1
            scale = _SEARCH_SCALES[self._search_window_count // 3 % len(_SEARCH_SCALES)]
            boxes.append(Box.from_center(*center, prediction.w * scale, prediction.h * scale))
        return boxes

    def _reset_ages(self, sampler: PatchSampler, region: Box) -> None:
        spans = []
        for center, side, cell_count, image_side in zip(
            region.center, region[2:], _GRID_SIZE, (sampler.width, sampler.height), strict=True
        ):
            first, last = (
                (center + sign * _SEARCHED_FRACTION * side / 2) * cell_count / image_side for sign in (-1, 1)
            )
            spans.append(slice(max(int(first), 0), max(int(last) + 1, 0)))
        self._ages[spans[1], spans[0]] = 0

    def _compute_color_saliency(self, sampler: PatchSampler, prediction: BoxKalmanFilter) -> Array:
        """Return the center-surround contrast of the target's colors on the grid."""
        probabilities = self._appearance.colors.back_project(compute_color_codes(sampler.thumbnail))
        scale = probabilities.shape[1] / sampler.width
        w, h = (max(round(0.7 * side * scale), 1) for side in (prediction.w, prediction.h))
        contrast = cv2.blur(probabilities, (w, h)) - cv2.blur(probabilities, (3 * w, 2 * h + 1))
        pooled = cv2.resize(
            cv2.dilate(contrast, np.ones((5, 5), np.uint8)), _GRID_SIZE, interpolation=cv2.INTER_NEAREST
        )
        return 0.03 + (np.maximum(pooled, 0) / max(float(pooled.max()), 1e-6)) ** 2
