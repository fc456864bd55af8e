"""Files written by commit 738f31a still open completely and mean the same. See data/v1/README.md."""

import json
import logging
import re
import shutil
from collections import Counter
from pathlib import Path

import pytest
import yaml

from uav_follow.cli.main import main
from uav_follow.messages.estimate import PoseSource
from uav_follow.ros.bringup.graph import describe_graph
from uav_follow.sources.bags.reader import Bag
from uav_follow.sources.playback import Playback, ReplayParameters

DATA_DIRECTORY = Path(__file__).parent / "data/v1"
BAG_NAMES = ("recorded_bag", "converted_bag")
# Timing is measured only while a tracker runs.
TIMING_KEYS = {"median_ms", "p99_ms", "cpu_mean_ms"}


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("v1")
    shutil.unpack_archive(DATA_DIRECTORY / "outputs.tar.xz", directory)
    return directory


@pytest.fixture(autouse=True)
def enter_output_directory(output_directory, monkeypatch):
    """The expected values hold paths relative to the unpacked archive."""
    monkeypatch.chdir(output_directory)


@pytest.fixture(autouse=True)
def install_depth_model(tmp_path, monkeypatch):
    """The expected graphs have a depth node, which now starts only with a model."""
    monkeypatch.setenv("UAV_FOLLOW_MODELS", str(tmp_path / "models"))
    (tmp_path / "models/midas").mkdir(parents=True)
    (tmp_path / "models/midas/model-small.onnx").touch()


def read_expected_text(name):
    return (DATA_DIRECTORY / "expected" / name).read_text()


def read_expected_json(name):
    return json.loads(read_expected_text(name))


def flatten_values(value, path=()):
    """Return the leaves of nested dictionaries and lists, keyed by their path."""
    if not isinstance(value, dict | list):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {key: leaf for name, item in items for key, leaf in flatten_values(item, (*path, name)).items()}


def assert_contains_values(actual, expected):
    """Require every value in `expected`. A later version may add keys."""
    actual_values = flatten_values(actual)
    assert {path: actual_values.get(path, "missing") for path in expected} == pytest.approx(expected)


def get_node_parameters(mode, **arguments):
    return {process.node: process.parameters for process in describe_graph(mode, arguments)}


def get_warnings(caplog):
    return [message for _, level, message in caplog.record_tuples if level >= logging.WARNING]


def find_quantities(text):
    """Return each number with its unit, so that a report may be reworded."""
    return re.findall(r"(\d+(?:\.\d+)?) ?(%|(?:ms|m|s)\b)", text)


@pytest.mark.parametrize("mode", ["follow", "sim", "gazebo", "replay"])
def test_parameter_file_gives_same_node_parameters(mode, caplog):
    source = {"source": "converted_bag"} if mode == "replay" else {}
    parameters = get_node_parameters(mode, params_file=str(DATA_DIRECTORY / f"config/{mode}.yaml"), **source)
    assert_contains_values(parameters, flatten_values(read_expected_json(f"{mode}_parameters.json")))
    assert get_warnings(caplog) == []


@pytest.mark.parametrize("name", BAG_NAMES)
def test_bag_gives_same_replay_parameters(name, caplog):
    parameters = get_node_parameters("replay", source=name)
    expected = read_expected_json(f"{name}_parameters.json")
    # A depth node that was told to do nothing is no longer started.
    if expected["depth"].get("depth_model") == "none":
        del expected["depth"]
    assert ("depth" in parameters) == ("depth" in expected)
    assert_contains_values(parameters, flatten_values(expected))
    assert get_warnings(caplog) == []


@pytest.mark.parametrize("name", BAG_NAMES)
def test_every_message_has_a_role_and_deserializes(name):
    metadata = yaml.safe_load(Path(name, "metadata.yaml").read_text())["rosbag2_bagfile_information"]
    expected_counts = {
        entry["topic_metadata"]["name"]: entry["message_count"]
        for entry in metadata["topics_with_message_count"]
    }
    bag = Bag(Path(name))
    assert (
        Counter(bag.topics_by_role[record.role] for record in bag.read_records() if record.message)
        == expected_counts
    )


@pytest.mark.parametrize("name", BAG_NAMES)
def test_bag_gives_same_replay_steps(name):
    steps = [
        [
            round(step.time_s, 6),
            len(step.messages),
            step.frame and round(step.frame.stamp_s, 6),
            [
                [request.action, request.box and list(request.box), request.stamp_s, request.is_point]
                for request in step.requests
            ],
        ]
        for step in Playback(ReplayParameters(source=name)).read_steps()
    ]
    assert steps == read_expected_json(f"{name}_steps.json")


@pytest.mark.parametrize("source", ["trace.csv", "recorded_bag"])
def test_report_gives_same_metrics_and_track(source, tmp_path, capsys):
    name, track_path = Path(source).stem, tmp_path / "track.csv"
    assert main(["report", source, "--out", str(tmp_path / "page.html"), "--csv", str(track_path)]) == 0
    summary = "\n".join(line for line in capsys.readouterr().out.splitlines() if str(tmp_path) not in line)
    assert find_quantities(summary) == find_quantities(read_expected_text(f"{name}_report.txt"))
    # A simulated flight's track has since gained a last column, which says so.
    notice_suffix = re.compile(f",(notice|{re.escape(PoseSource.SIMULATED.notice)})$", re.MULTILINE)
    assert notice_suffix.sub("", track_path.read_text()) == read_expected_text(f"{name}_track.csv")


def test_result_files_give_same_scores(tmp_path):
    results = [f"{tracker}=results/dataset-test/{tracker}" for tracker in ("follow", "mosse")]
    json_path = tmp_path / "scores.json"
    assert main(["evaluate", "dataset", "--results", *results, "--jobs", "1", "--json", str(json_path)]) == 0
    expected = flatten_values(read_expected_json("scores.json"))
    # The toolkit's rules are a description, which may be reworded.
    del expected["toolkit", "rules"]
    expected = {path: value for path, value in expected.items() if path[-1] not in TIMING_KEYS}
    assert_contains_values(json.loads(json_path.read_text()), expected)
