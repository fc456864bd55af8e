"""The depth model and the depth stage."""

import dataclasses
import math

import numpy as np
import pytest
from support.depth import CAMERA, create_estimate, create_ground_image, create_view_pose, write_stub_model

from uav_follow.cli.main import main
from uav_follow.depth.model import DepthModel
from uav_follow.depth.parameters import PROFILES, ModelParameters
from uav_follow.depth.scale_alignment import AlignmentFailure
from uav_follow.depth.stage import DepthStage
from uav_follow.errors import EnvironmentSetupError, InputFileError, ParameterError
from uav_follow.messages.depth import DepthFit, DepthImage
from uav_follow.messages.picture import Frame
from uav_follow.messages.reasons import Reason, ReasonCode
from uav_follow.models.catalog import MODELS

ORANGE = np.full((90, 120, 3), (0, 51, 204), np.uint8)


@pytest.fixture
def model_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("UAV_FOLLOW_MODELS", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize(("name", "red"), [("midas", 0.8), ("dpt-swin2-tiny", 0.6)])
def test_each_profile_normalizes_rgb_as_published(model_directory, name, red):
    write_stub_model(model_directory / PROFILES[name].file)
    output = DepthModel(ModelParameters(depth_model=name))(ORANGE)
    assert output.shape == (256, 256)
    assert output == pytest.approx(1000 * red, rel=1e-4)


def test_default_model_is_in_catalog():
    assert ModelParameters().path == MODELS["midas"].files[0].path


def test_custom_model_uses_configured_size_normalization_and_output(tmp_path):
    path = write_stub_model(tmp_path / "own.onnx", shape=("batch", 3, "height", "width"))
    model = DepthModel(ModelParameters(str(path), depth_output="distance", depth_side_px=70))
    assert model(ORANGE) == pytest.approx(np.full((70, 70), 0.229 / (0.8 - 0.485) / 1000), rel=1e-4)


def test_16_bit_gray_image_uses_full_range(model_directory):
    write_stub_model(model_directory / PROFILES["midas"].file)
    output = DepthModel(ModelParameters())(np.tile(np.arange(7000, 7320, dtype=np.uint16), (240, 1)))
    assert (output.min(), output.max()) == pytest.approx((0, 1000))


@pytest.mark.parametrize(
    ("write_model", "error_type", "cause"),
    [
        (lambda path: None, EnvironmentSetupError, "does not exist"),
        (lambda path: path.write_text("<html>"), InputFileError, "damaged"),
        (lambda path: write_stub_model(path, (1, 1, 64, 64), (1.0,)), InputFileError, "must take one"),
        (lambda path: write_stub_model(path, axis=0), InputFileError, "must output one depth map"),
        (lambda path: write_stub_model(path, (1, 3, "h", "w"), (1.0, 2.0)), InputFileError, "damaged|failed"),
    ],
)
def test_unusable_model_is_rejected_in_one_line(tmp_path, write_model, error_type, cause):
    write_model(tmp_path / "own.onnx")
    with pytest.raises(error_type, match=cause) as error_info:
        DepthModel(ModelParameters(str(tmp_path / "own.onnx")))
    assert "\n" not in str(error_info.value)


def test_misspelled_model_error_names_nearest():
    with pytest.raises(ParameterError, match="nearest is 'midas'"):
        ModelParameters("MiDaS-small")


class DepthHarness:
    """Runs a depth stage with a stub model, and counts the inferences."""

    def __init__(self, is_image_requested=False):
        self.inference_count = 0
        self.stage = DepthStage(self._model, 2.0)
        self.stage.is_image_requested = is_image_requested
        self.stage.handle_message(CAMERA, 0.0)

    def _model(self, image):
        self.inference_count += 1
        return image[..., 2].astype(np.float32)

    def send_frames(self, start_s=100.0, duration_s=2.0, pose=None, lag_frames=0, tracking=False, **changes):
        """Send frames at 10 Hz, each estimate `lag_frames` after its frame. Return the fits and images."""
        outputs, image = [], create_ground_image()
        for index in range(round(10 * duration_s)):
            now_s = start_s + index / 10
            estimate = dataclasses.replace(
                create_estimate(now_s - lag_frames / 10, pose or create_view_pose(), tracking), **changes
            )
            outputs += self.stage.handle_message(Frame(now_s, image), now_s) + self.stage.handle_message(
                estimate, now_s
            )
        return [
            [output for output in outputs if isinstance(output, message_type)]
            for message_type in (DepthFit, DepthImage)
        ]


def test_inference_runs_only_on_demand():
    harness = DepthHarness()
    assert harness.send_frames() == [[], []]
    assert (harness.inference_count, harness.stage.is_active) == (0, False)
    fits, images = harness.send_frames(102.0, tracking=True)
    assert (len(fits), images, harness.inference_count) == (4, [], 4)
    harness.send_frames(104.0, 3.0)
    assert (harness.inference_count, harness.stage.is_active) == (4, False)


@pytest.mark.parametrize("lag_frames", [0, 3, -3])
def test_frame_and_estimate_are_matched_by_stamp_in_either_order(lag_frames):
    fits, images = DepthHarness(is_image_requested=True).send_frames(lag_frames=lag_frames)
    assert 3 <= len(images) <= 4
    assert [fit.stamp_s for fit in fits] == [image.stamp_s for image in images]
    depth = images[0]
    assert (depth.depth_m.shape, depth.depth_m.dtype) == ((180, 320), np.float32)
    assert depth.depth_m[90, 160] == pytest.approx(15 * math.sqrt(2), rel=0.01)
    assert depth.camera.fx == CAMERA.fx / 2


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"pose": create_view_pose(90)}, AlignmentFailure.UNIFORM_RANGE.value),
        ({"level_ground_m": math.nan}, "height above the ground is unknown"),
        ({"level_ground_m": 14.8}, "on the ground"),
        (
            {
                "pose": create_view_pose(height_m=math.nan),
                "problem": Reason(ReasonCode.CAMERA_POSE_UNKNOWN, "no pose received"),
            },
            "no pose received",
        ),
    ],
)
def test_unusable_pose_is_reported_without_inference(changes, cause):
    harness = DepthHarness(is_image_requested=True)
    fits, images = harness.send_frames(**changes)
    assert cause in fits[0].problem
    assert (images, harness.inference_count) == ([], 0)


def test_per_frame_scale_and_shift_give_constant_depth():
    rng, harness = np.random.default_rng(0), DepthHarness()
    harness.stage = DepthStage(
        lambda image: rng.uniform(1, 900) * (image[..., 2] + rng.uniform(-9, 90)), 10.0
    )
    harness.stage.is_image_requested = True
    harness.stage.handle_message(CAMERA, 0.0)
    center_depths_m = [image.depth_m[90, 160] for image in harness.send_frames(duration_s=1.0)[1]]
    assert center_depths_m == pytest.approx([15 * math.sqrt(2)] * 10, rel=0.01)


def test_unstamped_frames_give_no_depth_and_a_diagnostic():
    stage = DepthHarness(is_image_requested=True).stage
    for now_s in (100.0, 103.0):
        assert stage.handle_message(Frame(0.0, create_ground_image()), now_s) == []
        assert stage.handle_message(create_estimate(now_s, create_view_pose()), now_s) == []
    assert "of the same stamp" in stage.handle_timer(103.0)[0].text


def test_depth_resumes_after_backward_clock_jump():
    harness = DepthHarness(is_image_requested=True)
    harness.send_frames()
    assert harness.send_frames(5.0)[0][0].stamp_s == 5.0


@pytest.mark.slow
def test_benchmark_runs_installed_weights(model_directory, monkeypatch, capsys):
    assert main(["bench", "depth", "--weights-only"]) == 2
    assert "models get midas" in capsys.readouterr().err
    write_stub_model(model_directory / PROFILES["midas"].file)
    monkeypatch.setattr("uav_follow.benchmarks.depth._FLIGHT_S", 2.0)
    monkeypatch.setattr("uav_follow.benchmarks.depth._FRAME_TIMES_S", (4.0,))
    assert main(["bench", "depth", "--weights-only", "--seeds", "1"]) == 0
    report = capsys.readouterr().out
    assert "model-small.onnx on CPUExecutionProvider" in report
    # The stub model's output, the red channel, does not fit the ground.
    assert "| level ground | 0 of 1 |" in report
    assert "ms a frame" in report
