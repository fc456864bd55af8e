"""The `follow` and `follow-nano` trackers."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from uav_follow.errors import MessageError
from uav_follow.geometry.box import Box
from uav_follow.messages.picture import Image
from uav_follow.models.tracker_weights import get_weights_directory
from uav_follow.tracking.appearance_model import TrackerModels
from uav_follow.tracking.classifiers import load_classifiers
from uav_follow.tracking.config import TrackerConfig
from uav_follow.tracking.interface import (
    NOMINAL_FRAME_PERIOD_S,
    TrackResult,
    check_frame,
    validate_selection,
)
from uav_follow.tracking.siamese_networks import CompactNetwork, NanoTrackNetwork
from uav_follow.tracking.target_state import TargetState
from uav_follow.vision.appearance import AppearanceEncoder


def load_models(use_nanotrack: bool, weights_directory: Path | None = None) -> TrackerModels:
    directory = weights_directory or get_weights_directory()
    siamese = NanoTrackNetwork(directory) if use_nanotrack else CompactNetwork(directory)
    return TrackerModels(load_classifiers(directory), AppearanceEncoder(directory), siamese)


class FollowTracker:
    """It is `follow-nano` if `models` include NanoTrack, and `follow` if they include the compact network."""

    def __init__(self, models: TrackerModels, config: TrackerConfig | None = None) -> None:
        self._models, self._config = models, config or TrackerConfig()
        if isinstance(models.siamese, CompactNetwork):
            self._config = self._config.adapt_to_compact_network()
        self.state: TargetState | None = None
        self._start_s = 0.0
        # This builds the lookup tables, so that the first selection is no slower than later ones.
        image = np.zeros((64, 64, 3), np.uint8)
        TargetState(models, self._config, image, Box(24, 16, 16, 32)).process_frame(
            image, NOMINAL_FRAME_PERIOD_S
        )

    def start(self, image: Image, box: Sequence[float], stamp: float = 0.0) -> None:
        check_frame(image, stamp)
        self.state = TargetState(self._models, self._config, image, validate_selection(image, box))
        self._start_s = stamp

    def update(self, image: Image, stamp: float = 0.0) -> TrackResult:
        if self.state is None:
            raise MessageError("the tracker has no target: call start before update")
        check_frame(image, stamp)
        # Rounded, so that the boxes do not depend on the clock's origin.
        return self.state.process_frame(image, round(stamp - self._start_s, 6))
