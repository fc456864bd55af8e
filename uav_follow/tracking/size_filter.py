"""An alpha-beta filter for the target's log size, whose gain allows for occluders."""

import math

from uav_follow.geometry.arrays import clamp, compute_ema_weight
from uav_follow.geometry.box import Box
from uav_follow.tracking.config import TrackerConfig
from uav_follow.tracking.track import DISJOINT_IOU
from uav_follow.tracking.track_manager import TrackManager

_MAX_INTERVAL_S = 0.15
_MAX_GROWTH_PER_S = 0.6


class SizeFilter:
    """Changes the width and the height of the target's track."""

    def __init__(self, tracks: TrackManager, config: TrackerConfig) -> None:
        self._tracks, self._config = tracks, config
        # The rate of the log size, as the distance to the camera changes.
        self._growth_per_s = self._time_since_size_s = 0.0

    def predict_size(self, elapsed_s: float) -> None:
        motion, confident_motion = self._tracks.target.motion, self._tracks.confident_motion
        if self._tracks.is_target_missing:
            # The box shrinks while the target passes behind an occluder, but the target reappears whole.
            motion.w, motion.h, self._growth_per_s = confident_motion.w, confident_motion.h, 0.0
            return
        decay = math.exp(-elapsed_s / self._config.growth_time_constant_s)
        self._growth_per_s = decay * clamp(self._growth_per_s, -_MAX_GROWTH_PER_S, _MAX_GROWTH_PER_S)
        factor = math.exp(self._growth_per_s * elapsed_s)
        motion.w, motion.h = factor * motion.w, factor * motion.h

    def update_size(self, measured_box: Box, elapsed_s: float, *, is_regressed: bool) -> Box:
        """Move the size toward that of `measured_box`, and return the box at the measured center."""
        config, motion = self._config, self._tracks.target.motion
        self._time_since_size_s += elapsed_s
        if is_regressed:
            interval_s, self._time_since_size_s = min(self._time_since_size_s, _MAX_INTERVAL_S), 0.0
            if not self._tracks.is_overlapped(measured_box, DISJOINT_IOU, DISJOINT_IOU):
                # A regressed box tends to include an adjacent look-alike.
                is_occlusion_likely = self._tracks.statistics.is_occlusion_likely
                time_constant_s = (
                    config.crowd_size_time_constant_s if is_occlusion_likely else config.size_time_constant_s
                )
                gain, growth_weight = (
                    compute_ema_weight(interval_s, time_constant_s),
                    self._compute_growth_weight(),
                )
                width_step, height_step = (
                    gain * math.log(ratio) * (growth_weight if ratio > 1 else 1.0)
                    for ratio in (measured_box.w / motion.w, measured_box.h / motion.h)
                )
                motion.w, motion.h = motion.w * math.exp(width_step), motion.h * math.exp(height_step)
                self._growth_per_s += height_step / config.growth_time_constant_s
        return Box.from_center(*measured_box.center, motion.w, motion.h)

    def _compute_growth_weight(self) -> float:
        """A slow target that matches worse than usual is partly occluded, which enlarges its box."""
        candidate = self._tracks.target.candidate
        if candidate is None or self._tracks.is_target_fast or self._tracks.statistics.is_occlusion_likely:
            return 1.0
        return 1 / (1 + math.exp(-candidate.features["siamese_change"] - self._config.size_logit_drop))
