"""Frame synchronization, display scaling and bitrate control."""

import asyncio
import math

import numpy as np
import pytest
from support.console import BOX

from uav_follow.console.video import QUALITY_LEVELS, BitrateController, FrameSynchronizer, scale_for_display
from uav_follow.messages.picture import Frame, TargetBox, TrackState


@pytest.mark.parametrize(("lag_frames", "boxes_lag_frames"), [(2, 0), (12, 12), (math.inf, None)])
def test_frame_stamps_are_monotonic_at_any_tracker_lag(lag_frames, boxes_lag_frames):
    async def collect_frames():
        synchronizer, displayed = FrameSynchronizer(), []
        for index in range(40):
            synchronizer.add_frame(Frame(index, np.full((400, 400), index, np.uint8)), 0.0, index / 30)
            displayed.append(await synchronizer.wait_for_frame(None))
            if index >= lag_frames:
                synchronizer.add_box(
                    TargetBox(index - lag_frames, BOX, 1.0, TrackState.TRACKING, 1, 400, 400), index / 30
                )
                displayed.append(await synchronizer.wait_for_frame(None))
        return displayed

    displayed = asyncio.run(collect_frames())
    stamps = [display.frame.stamp_s for display in displayed]
    assert stamps == sorted(stamps) and stamps[-1] >= 37
    target = displayed[-1].target
    assert (target and stamps[-1] - target.stamp_s) == pytest.approx(boxes_lag_frames, abs=1)


def test_display_scaling_keeps_contrast_despite_dead_pixels():
    image = np.random.default_rng(0).integers(7900, 8100, (512, 640)).astype(np.uint16)
    image[100:112, 200:205], image[0, :8], image[4, :8] = 8200, 0, 65535
    scaled = scale_for_display(image)
    assert scaled.dtype == np.uint8
    assert scaled[200:].std() > 30
    assert scaled[100:112, 200:205].min() > scaled[200:].max() + 50


def test_quality_level_adapts_to_bandwidth():
    controller = BitrateController()

    def run_to_steady_state(bytes_per_s):
        for _ in range(100):
            controller.record_transfer(0.1 * controller.quality.longer_side_px**2 / bytes_per_s)
        return controller.quality

    assert run_to_steady_state(250_000).longer_side_px == 560
    assert run_to_steady_state(10_000) == QUALITY_LEVELS[-1]
    assert run_to_steady_state(280_000).longer_side_px == 560
    assert run_to_steady_state(50_000_000) == QUALITY_LEVELS[0]
