import sys
import types

import numpy as np
import pytest

from uav_follow import create_tracker
from uav_follow.errors import ParameterError
from uav_follow.evaluation.result_files import to_directory_name
from uav_follow.messages.picture import TrackState
from uav_follow.tracking.plugins import parse_plugin_name

BLUE_IMAGE = np.full((8, 8, 3), (255, 0, 0), np.uint8)


class OffsetTracker:
    def __init__(self, offset_px=0):
        self._offset_px = offset_px

    def start(self, image, box, stamp):
        self._box = box

    def update(self, image, stamp):
        return self._box[0] + self._offset_px, *self._box[1:]


class PytrackingTracker:
    """Moves by `params.step_px` a frame while the image is blue in RGB order."""

    def __init__(self, params, score=0.25):
        self.params, self._score = params, score

    def initialize(self, image, info):
        assert (self.params.debug, self.params.visualization, self.visdom) == (0, False, None)
        return {"target_bbox": info["init_bbox"]}

    def track(self, image, info=None):
        x, *rest = info["previous_output"]["target_bbox"]
        box = [x + self.params.step_px, *rest] if image[0, 0, 2] == 255 else [-1, -1, -1, -1]
        return {"target_bbox": box, "object_presence_score": self._score}


@pytest.fixture(autouse=True)
def plugin_module(monkeypatch):
    module = types.ModuleType("plugin")
    module.calls = []
    module.Offset, module.Pytracking = OffsetTracker, PytrackingTracker
    module.parameters = lambda scale=1: types.SimpleNamespace(step_px=2 * scale, debug=3)
    module.function = lambda value: module.calls.append(value)
    monkeypatch.setitem(sys.modules, "plugin", module)
    return module


def track_two_frames(name, image=BLUE_IMAGE):
    tracker = create_tracker(name)
    tracker.start(BLUE_IMAGE, (1, 2, 3, 4), 0.0)
    tracker.update(BLUE_IMAGE, 0.1)
    return tracker.update(image, 0.2)


def test_arguments_are_literals_or_words():
    spec = parse_plugin_name('a.b:C(n=-1.5, on=true, mode=fast, file=a.pth, path="/x:y, z", sizes=[1, 2])')
    arguments = {"n": -1.5, "on": True, "mode": "fast", "file": "a.pth", "path": "/x:y, z", "sizes": [1, 2]}
    assert spec == ("a.b", "C", arguments)


@pytest.mark.parametrize(
    ("name", "expected_x"),
    [
        ("Offset", 1),
        ("Offset(offset_px=4)", 5),
        ("Pytracking(step_px=3)", 7),
        ("Pytracking(params=plugin)", 5),
        ("Pytracking(params=plugin, scale=5)", 21),
        ("Pytracking(params=plugin, step_px=1)", 3),
    ],
)
def test_arguments_reach_the_tracker(name, expected_x):
    assert track_two_frames(f"plugin:{name}").box == (expected_x, 2, 3, 4)


def test_pytracking_output_gives_the_confidence_and_the_state():
    name = "plugin:Pytracking(params=plugin, score=0.75)"
    assert track_two_frames(name).confidence == 0.75
    result = track_two_frames(name, np.zeros((8, 8), np.uint16))
    assert (result.box, result.state) == (None, TrackState.LOST)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("Offset(ofset_px=1)", "ofset_px"),
        ("Offset(1)", "name=value"),
        ("Offset(offset_px=1, offset_px=2)", "distinct"),
        ("Offset(offset_px=models/a.pth)", "quote a path"),
        ("Offset(offset_px=function(1))", "literal"),
        ("Offset(", "name=value"),
        ("function(value=1)", "start and update"),
        ("Pytracking(params=absent)", "absent"),
    ],
)
def test_invalid_arguments_are_rejected_without_a_traceback(plugin_module, caplog, name, cause):
    with pytest.raises(ParameterError, match=cause):
        create_tracker(f"plugin:{name}")
    assert (caplog.text, plugin_module.calls) == ("", [])


def test_result_directories_of_different_arguments_differ_and_are_short():
    names = {to_directory_name(f"a:B(path='{'x' * 300}{end}')") for end in "/_"}
    assert len(names) == 2 and max(map(len, names)) < 100
