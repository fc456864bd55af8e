"""Users' tracker classes, named `module:Class` or `module:Class(name=value, ...)`."""

import ast
import importlib
import inspect
import logging
import math
import sys
import types
from collections import OrderedDict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2

from uav_follow.errors import MessageError, ParameterError
from uav_follow.geometry.box import Box
from uav_follow.messages.picture import Image, TrackState
from uav_follow.tracking.interface import TrackResult
from uav_follow.vision.tone_mapping import convert_to_bgr8

_METHODS = ("start", "update")
_PYTRACKING_METHODS = ("initialize", "track")
_BARE_CONSTANTS = {"true": True, "false": False, "none": None}

_logger = logging.getLogger(__name__)


class PluginSpec(NamedTuple):
    module_name: str
    class_name: str
    arguments: dict[str, Any]


def parse_plugin_name(name: str) -> PluginSpec:
    """Parse a plugin's name. A value is a Python literal, or a dotted word, which is a string."""
    module_name, _, expression = name.partition(":")
    try:
        match ast.parse(expression.strip(), mode="eval").body:
            case ast.Name(id=class_name):
                return PluginSpec(module_name, class_name, {})
            case ast.Call(func=ast.Name(id=class_name), args=[], keywords=keywords):
                arguments = {keyword.arg: _parse_value(keyword.value) for keyword in keywords if keyword.arg}
                if len(arguments) == len(keywords):
                    return PluginSpec(module_name, class_name, arguments)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        pass
    raise ParameterError(
        f"the tracker '{name}' is not module:Class or module:Class(name=value, ...) with distinct names and "
        'literal values; quote a path, as in weights="models/a.pth"'
    )


def _parse_value(node: ast.expr) -> Any:
    text = ast.unparse(node)
    if all(word.isidentifier() for word in text.split(".")):
        return _BARE_CONSTANTS.get(text.lower(), text)
    return ast.literal_eval(node)


class PluginTracker:
    """Adapts a class with `start` and `update`, or with pytracking's `initialize` and `track`."""

    def __init__(self, name: str) -> None:
        spec = parse_plugin_name(name)
        if str(Path.cwd()) not in sys.path:
            sys.path.append(str(Path.cwd()))
        try:
            self._tracker = _create_plugin(spec)
        except ParameterError as error:
            raise ParameterError(f"cannot load the tracker '{name}': {error}") from error
        except Exception as error:  # User code may raise any exception.
            if not isinstance(error, ModuleNotFoundError):
                _logger.exception("the tracker '%s' raised an exception while loading:", name)
            cause = " ".join(f"{type(error).__name__}: {error}".split())
            raise ParameterError(f"cannot load the tracker '{name}': {cause}") from error

    def start(self, image: Image, box: Sequence[float], stamp: float = 0.0) -> None:
        self._tracker.start(image, box, stamp)

    def update(self, image: Image, stamp: float = 0.0) -> TrackResult:
        result = self._tracker.update(image, stamp)
        try:
            return _convert_result(result)
        except (AttributeError, TypeError, ValueError) as error:
            expected = "x, y, w, h or None, and a known state if any"
            raise MessageError(
                f"the tracker's update returned {result!r:.80}; expected {expected}"
            ) from error


def _create_plugin(spec: PluginSpec) -> Any:
    factory = getattr(importlib.import_module(spec.module_name), spec.class_name, None)
    if factory is None:
        raise ParameterError(f"the module has no attribute '{spec.class_name}'")
    if _has_methods(factory, _PYTRACKING_METHODS) and not _has_methods(factory, _METHODS):
        return _PytrackingAdapter(factory, spec.arguments)
    # A bag stores the tracker's name, which must not be able to pass arguments to an arbitrary function.
    if _has_methods(factory, _METHODS) or not spec.arguments:
        tracker = _call_with_arguments(factory, spec.arguments)
        if _has_methods(tracker, _METHODS):
            return tracker
    raise ParameterError("expected a class with the methods start and update, or initialize and track")


def _has_methods(target: object, names: tuple[str, ...]) -> bool:
    return all(callable(getattr(target, name, None)) for name in names)


def _call_with_arguments(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    """Call `function`. Arguments that do not match its signature raise ParameterError."""
    try:
        return function(**arguments)
    except TypeError as error:
        # A deeper traceback means that the call succeeded, and the user's code raised the exception.
        if error.__traceback__ and error.__traceback__.tb_next:
            raise
        raise ParameterError(str(error)) from error


def _convert_result(result: Any) -> TrackResult:
    numbers = getattr(result, "box", result)
    box = None if numbers is None else Box(*map(float, numbers))
    if box and not (all(map(math.isfinite, box)) and box.w > 0 and box.h > 0):
        box = None
    state = TrackState(getattr(result, "state", "tracking" if box else "lost").lower())
    confidence = float(getattr(result, "confidence", box is not None))
    return TrackResult(box, state, min(confidence, 1.0) if confidence > 0 else 0.0)


class _PytrackingParameters(types.SimpleNamespace):
    """The interface of pytracking's TrackerParams, for a tracker without a parameter module."""

    def get(self, name: str, default: Any = None) -> Any:
        return getattr(self, name, default)

    def has(self, name: str) -> bool:
        return hasattr(self, name)


class _PytrackingAdapter:
    """Calls a tracker as pytracking's evaluation loop does, with RGB images and a `params` object.

    The argument `params` names a module whose function `parameters` returns that object. Each other argument
    goes to that function or the constructor if they accept it by name, and otherwise overrides a parameter.
    """

    def __init__(self, tracker_class: Any, arguments: dict[str, Any]) -> None:
        arguments = dict(arguments)
        module_name = arguments.pop("params", None)
        create_parameters = (
            importlib.import_module(module_name).parameters if module_name else _PytrackingParameters
        )
        function_names = list(inspect.signature(create_parameters).parameters) if module_name else []
        constructor_names = list(inspect.signature(tracker_class).parameters)
        parameters = _call_with_arguments(
            create_parameters, {name: value for name, value in arguments.items() if name in function_names}
        )
        overrides = {
            name: value for name, value in arguments.items() if name not in function_names + constructor_names
        }
        for name, value in ({"debug": 0, "visualization": False} | overrides).items():
            setattr(parameters, name, value)
        constructor_arguments = {
            name: value for name, value in arguments.items() if name in constructor_names
        }
        if "params" in constructor_names:
            constructor_arguments["params"] = parameters
        else:
            constructor_arguments |= overrides
        self._tracker = _call_with_arguments(tracker_class, constructor_arguments)
        self._tracker.visdom = None
        self._previous_output: dict[str, Any] = {}

    def start(self, image: Image, box: Sequence[float], stamp: float) -> None:
        self._previous_output = (
            self._tracker.initialize(_convert_to_rgb8(image), {"init_bbox": list(box)}) or {}
        )

    def update(self, image: Image, stamp: float) -> types.SimpleNamespace:
        info = {"previous_output": OrderedDict(self._previous_output)}
        self._previous_output = output = self._tracker.track(_convert_to_rgb8(image), info)
        result = types.SimpleNamespace(box=output["target_bbox"])
        if (score := output.get("object_presence_score")) is not None:
            result.confidence = score
        return result


def _convert_to_rgb8(image: Image) -> Image:
    return cv2.cvtColor(convert_to_bgr8(image), cv2.COLOR_BGR2RGB)
