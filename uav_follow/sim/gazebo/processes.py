"""Gazebo's processes: finding the installation, starting the server and GUI, and stepping the server."""

import contextlib
import logging
import multiprocessing
import os
import re
import subprocess
import tempfile
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from uav_follow.errors import EnvironmentSetupError
from uav_follow.geometry.arrays import Array
from uav_follow.geometry.pose import Pose

SERVER_SCRIPT = Path(__file__).with_name("server.py")
NOT_INSTALLED_MESSAGE = "Gazebo Harmonic with its Python bindings is not installed; `make gazebo` installs it"
_SYSTEM_PREFIX = Path("/usr")
# A sourced ROS and pip's OpenCV point these at other versions of the libraries that Gazebo loads.
_CONFLICTING_VARIABLES = (
    "LD_LIBRARY_PATH",
    "GZ_CONFIG_PATH",
    "QT_PLUGIN_PATH",
    "QT_QPA_PLATFORM_PLUGIN_PATH",
)
_ENABLE_LOOPBACK_SCRIPT = 'PATH="$PATH:/usr/sbin:/sbin" ip link set lo up && exec "$@"'

# Loading a world and compiling its shaders is slow on a busy CPU.
RESPONSE_TIMEOUT_S = 120.0
_KILL_ON_PARENT_EXIT = ("setpriv", "--pdeathsig", "KILL")
_ERROR_PATTERN = re.compile(r"(?:\[Err\]|Error:)(?: \[\S+\])? *(.+)")
_ANSI_COLOR_PATTERN = re.compile(r"\x1b\[[\d;]*m")

_log = logging.getLogger(__name__)


class Installation(NamedTuple):
    """A Gazebo installation under `prefix`."""

    prefix: Path

    @property
    def server_command(self) -> list[str]:
        return [str(self.prefix / "bin" / "python3"), "-I", str(SERVER_SCRIPT)]

    @property
    def gui_command(self) -> list[str]:
        return [str(self.prefix / "bin" / "gz"), "sim", "--force-version", "8", "-g"]

    @property
    def environment(self) -> dict[str, str]:
        """The environment of Gazebo's processes. GZ_IP restricts its transport to that interface."""
        environment = {"GZ_IP": "127.0.0.1", **os.environ}
        if self.prefix != _SYSTEM_PREFIX:
            environment["PATH"] = os.pathsep.join([str(self.prefix / "bin"), *os.get_exec_path()])
            environment["OGRE2_RESOURCE_PATH"] = str(self.prefix / "lib" / "OGRE-Next")
        return {name: value for name, value in environment.items() if name not in _CONFLICTING_VARIABLES}


def get_cache_prefix() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "uav_follow" / "gazebo"


def find_gazebo() -> Installation | None:
    """Return a working installation or None. The system's is preferred: autopilot plugins link against it."""
    candidates = map(Installation, (_SYSTEM_PREFIX, get_cache_prefix()))
    for candidate in candidates:
        if _is_command_successful(candidate.server_command, candidate.environment):
            return candidate
    return None


def get_isolation_prefix() -> list[str]:
    """Return the command prefix for a loopback-only network namespace, or [] if the system forbids one."""
    user_options = [] if os.geteuid() == 0 else ["--map-root-user"]
    prefix = ["unshare", *user_options, "--net", "sh", "-c", _ENABLE_LOOPBACK_SCRIPT, "sh"]
    return prefix if _is_command_successful([*prefix, "true"]) else []


def _is_command_successful(command: list[str], environment: dict[str, str] | None = None) -> bool:
    try:
        return subprocess.run(command, env=environment, capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


class StepResult(NamedTuple):
    """Gazebo's state after a step, in the world frame."""

    time_s: float
    poses: dict[str, Pose]
    vehicle_velocity_mps: Array
    vehicle_angular_velocity_radps: Array
    rgb: bytes | None


class GazeboClient:
    """Owns the Gazebo processes and their temporary directory, until `close` is called."""

    def __init__(self, write_world: Callable[[Path], Path], *, gui: bool, shared: bool) -> None:
        """Start Gazebo. A SITL can connect to it only if `shared` is set.

        `write_world` writes the world into a directory and returns the path of the SDF file.
        """
        installation = find_gazebo()
        if installation is None:
            raise EnvironmentSetupError(NOT_INSTALLED_MESSAGE)
        _log.info("starting Gazebo; /clock is not published until its world has loaded")
        self._environment = installation.environment
        if not gui:
            # Gazebo then renders through EGL, whatever state the display is in.
            self._environment.pop("DISPLAY", None)
        if not shared:
            self._environment.setdefault("GZ_PARTITION", f"uav_follow_{os.getpid()}")
        self._resources = contextlib.ExitStack()
        self.close = weakref.finalize(self, self._resources.close)
        directory = Path(
            self._resources.enter_context(tempfile.TemporaryDirectory(prefix="uav_follow_gazebo_"))
        )
        self._log_file = directory / "log.txt"
        # This process's exit, even by SIGKILL, closes the shell's standard input and triggers the removal.
        self._start_process(["sh", "-c", 'read -r _; rm -rf "$0"', str(directory)])
        self._connection, server_connection = multiprocessing.Pipe()
        isolation_prefix = [] if gui or shared else get_isolation_prefix()
        arguments = [str(write_world(directory)), str(server_connection.fileno())]
        with server_connection:
            self._start_process(
                [*isolation_prefix, *_KILL_ON_PARENT_EXIT, *installation.server_command, *arguments],
                server_connection.fileno(),
            )
        self._gui_process = (
            self._start_process([*_KILL_ON_PARENT_EXIT, *installation.gui_command]) if gui else None
        )

    def step(
        self,
        *,
        iterations: int = 1,
        model_poses: Mapping[str, Sequence[float]] | None = None,
        wrench: Iterable[float] = (),
        reported_models: Sequence[str] = (),
        image_timeout_s: float = 0.0,
    ) -> StepResult:
        """Set model poses, apply `wrench` (force, then torque) to the vehicle, and run the physics.

        The result has the poses of the vehicle and of `reported_models`. If `image_timeout_s` is positive,
        the last iteration is also rendered.
        """
        if self._gui_process and self._gui_process.poll() is not None:
            self._gui_process = None
            _log.warning("Gazebo's window has closed, or could not open on DISPLAY; the flight continues")
        request = {
            "iterations": iterations,
            "model_poses": dict(model_poses or {}),
            "wrench": list(map(float, wrench)),
            "reported_models": ["vehicle", *reported_models],
            "image_timeout_s": image_timeout_s,
        }
        response = self._send_request(request)
        poses = {name: Pose.from_quaternion(pose[:3], pose[3:]) for name, pose in response["poses"].items()}
        velocity, angular_velocity = np.array(response["velocity"]), np.array(response["angular_velocity"])
        return StepResult(response["time_s"], poses, velocity, angular_velocity, response.get("rgb"))

    def read_errors(self) -> list[str]:
        """Return the distinct errors that Gazebo has logged so far."""
        log = _ANSI_COLOR_PATTERN.sub("", self._log_file.read_text(errors="replace"))
        return list(dict.fromkeys(map(str.strip, _ERROR_PATTERN.findall(log))))

    def create_error(self, description: str) -> EnvironmentSetupError:
        """Return an exception with `description` and the first logged error, which causes the later ones."""
        return EnvironmentSetupError(": ".join([f"Gazebo {description}", *self.read_errors()[:1]]))

    def _send_request(self, request: dict[str, Any]) -> Any:
        try:
            self._connection.send(request)
            if not self._connection.poll(RESPONSE_TIMEOUT_S + request["image_timeout_s"]):
                raise self.create_error("request timed out")
            return self._connection.recv()
        except (EOFError, ConnectionError):
            raise self.create_error("server exited") from None

    def _start_process(self, command: list[str], *inherited_fds: int) -> subprocess.Popen[bytes]:
        with self._log_file.open("ab") as log:
            process = subprocess.Popen(
                command,
                env=self._environment,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=inherited_fds,
                start_new_session=True,
            )
        self._resources.enter_context(process)
        # Gazebo sometimes ignores SIGTERM, and has no state to save.
        self._resources.callback(process.kill)
        return process
