"""`uav-follow train` at its smallest size, and the parts that need PyTorch."""

import importlib.util
import json

import numpy as np
import pytest
from support.tiny_clips import write_clip
from support.tracking_clips import is_on_target, render_walk, track_frames

from uav_follow import create_tracker
from uav_follow.cli.main import main
from uav_follow.evaluation.recordings import find_recordings
from uav_follow.models.tracker_weights import COMPACT_FILES, get_weights_directory, load_nanotrack
from uav_follow.tracking.classifiers import FEATURES_BY_CLASSIFIER, load_classifiers
from uav_follow.tracking.siamese import get_cell_offsets
from uav_follow.tracking.siamese_networks import CompactNetwork
from uav_follow.training.classifier import fit_classifier
from uav_follow.training.crops import CropJob, extract_crops
from uav_follow.training.sampling import CropDataset

HAS_TORCH = importlib.util.find_spec("torch") is not None
needs_torch = pytest.mark.skipif(not HAS_TORCH, reason="needs the extra 'train'")
SMALLEST_SETTINGS = (
    "crop_count:=10 simulated_count:=0 siamese_steps:=2 siamese_batch_size:=2 appearance_steps:=2 "
    "appearance_batch_size:=4 classifier_rounds:=2 classifier_frames:=20 "
    "compact_steps:=2 compact_batch_size:=2"
)


@pytest.fixture
def train(tmp_path):
    for name in "abcd":
        write_clip(tmp_path / "clips" / name, 8)
    words = [
        "train",
        str(tmp_path / "clips"),
        *SMALLEST_SETTINGS.split(),
        "--out",
        str(tmp_path / "out"),
        "--jobs",
        "1",
    ]
    return lambda *more: main([*words, *more])


@pytest.mark.skipif(HAS_TORCH, reason="PyTorch is installed")
def test_missing_torch_names_the_extra(train, capsys):
    assert train() == 2
    assert "uav-follow[headless,train]" in capsys.readouterr().err


def test_unknown_setting_names_the_nearest(train, capsys):
    assert train("siamese_step:=3") == 2
    assert "siamese_steps" in capsys.readouterr().err


@needs_torch
@pytest.mark.slow
def test_interrupted_run_resumes_and_its_result_is_used_and_never_overwritten(
    train, weights, tmp_path, monkeypatch, capsys
):
    from uav_follow.training.pipeline import TrainingRun

    def interrupt(_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(TrainingRun, "fit_classifiers", interrupt)
        assert train() == 130
    checkpoint_time_ns = (tmp_path / "out/checkpoints/tracker/appearance.onnx").stat().st_mtime_ns
    np.savez(tmp_path / "out/checkpoints/samples0.npz", candidate=np.zeros((0, 12)))
    assert train("--seed", "1") == 2
    assert train() == 0
    assert "validation recordings: AUC 0." in capsys.readouterr().out
    result = tmp_path / "out" / "tracker"
    assert (result / "appearance.onnx").stat().st_mtime_ns == checkpoint_time_ns
    assert json.loads((result / "training.json").read_text())["after"]["auc"] > 0.5
    assert train() == 2

    packaged_head = load_nanotrack(get_weights_directory())["head"]
    monkeypatch.setenv("UAV_FOLLOW_MODELS", str(tmp_path / "out"))
    assert get_weights_directory() == result
    assert load_nanotrack(result)["head"] != packaged_head
    for name in ("follow", "follow-nano"):
        assert is_on_target(*track_frames(create_tracker(name), render_walk(8))[-1])


@needs_torch
@pytest.mark.slow
def test_refitted_classifiers_that_score_lower_are_discarded(train, weights, tmp_path, monkeypatch):
    from uav_follow.training.pipeline import TrainingRun

    initial = load_classifiers(get_weights_directory())
    rejecting = {name: model._replace(bias=-100.0) for name, model in initial.items()}
    monkeypatch.setattr(TrainingRun, "fit_classifiers", lambda _: rejecting)
    assert train() == 0
    result = tmp_path / "out" / "tracker"
    assert json.loads((result / "training.json").read_text())["classifiers"] == "initial"
    assert load_classifiers(result)["candidate"].bias == initial["candidate"].bias


@needs_torch
@pytest.mark.slow
def test_torch_module_computes_what_onnx_runtime_does(weights):
    import onnx
    import onnxruntime

    from uav_follow.training.onnx_module import OnnxModule
    from uav_follow.training.optimization import select_device, to_tensor

    random = np.random.default_rng(0)
    for graph in map(load_nanotrack(get_weights_directory()).get, ("template", "head")):
        session = onnxruntime.InferenceSession(graph)
        inputs = {each.name: random.random((2, *each.shape[1:]), np.float32) for each in session.get_inputs()}
        outputs = OnnxModule(onnx.load_from_string(graph)).to(select_device())(
            *map(to_tensor, inputs.values())
        )
        expected = session.run(None, {name: batch[1:] for name, batch in inputs.items()})
        for output, values in zip(outputs, expected, strict=True):
            assert output[1:].detach().cpu().numpy() == pytest.approx(values, rel=0.02, abs=0.02)


@needs_torch
@pytest.mark.slow
def test_compact_network_learns_from_random_weights_and_opencv_runs_the_result(tmp_path):
    from uav_follow.training.compact_siamese import create_compact_models, train_compact_siamese
    from uav_follow.training.siamese_pairs import TRAINING_SEARCH_PX, draw_siamese_batch

    (entry,) = find_recordings([write_clip(tmp_path / "clip", 30)])
    job, random = CropJob(entry, 10, tmp_path / "crops.npz"), np.random.default_rng(0)
    extract_crops(job, lambda _: None)
    *batches, (templates, _, windows, labels) = (
        draw_siamese_batch(CropDataset([job]), 8, CompactNetwork.downscale, random) for _ in range(100)
    )
    models = train_compact_siamese(create_compact_models(random), batches, 1e-3, lambda _: None)
    for name, model in zip(COMPACT_FILES, models, strict=True):
        (tmp_path / name).write_bytes(model.SerializeToString())
    network, hit_count = CompactNetwork(tmp_path), 0
    for template, window, label in zip(templates[:8], windows, labels, strict=True):
        classes, _ = network.match_template(network.encode_template(template), window)
        peak_px = get_cell_offsets(TRAINING_SEARCH_PX)[(classes[0, 1] - classes[0, 0]).argmax()]
        hit_count += (abs(peak_px - label[:2]) < label[2:4] / 2).all()
    assert hit_count >= 5


def test_fitted_classifier_is_calibrated_and_keeps_the_declared_signs():
    random = np.random.default_rng(0)
    rows = random.normal(0, 2, (20000, len(FEATURES_BY_CLASSIFIER["candidate"])))
    # The second feature lowers the true probability, against its declared sign.
    labels = random.random(len(rows)) < 1 / (1 + np.exp(0.1 * rows[:, 1] - rows[:, 0]))
    model = fit_classifier("candidate", np.column_stack([rows, labels, np.ones(len(rows))]), None)
    probes = np.zeros((3, rows.shape[1]))
    probes[:, :2] = (-2, 0), (2, 0), (2, 4)
    log_odds = model.compute_log_odds(probes)
    assert log_odds[:2] == pytest.approx([-2, 2], abs=0.1)
    assert log_odds[2] >= log_odds[1]
