"""Starts, respawns and stops a graph's processes without `ros2 launch`.

Only one graph may run per ROS domain and namespace on a machine. This is enforced before any node starts,
because during the seconds of discovery a simulation could already reach a vehicle's nodes. The locks are
abstract Unix sockets, which the kernel releases when their process exits.
"""

import contextlib
import ctypes
import hashlib
import importlib.util
import json
import logging
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from uav_follow.doctor.host_checks import GEOID_FIX, is_geoid_installed
from uav_follow.errors import EnvironmentSetupError
from uav_follow.ros.bringup.environment import remove_stale_shared_memory
from uav_follow.ros.bringup.graph import ProcessDescription
from uav_follow.ros.bringup.registry import build_parameter_set
from uav_follow.sources.calibration import CameraModelProvider, IntrinsicsParameters
from uav_follow.sources.camera import CameraParameters, check_device

ChildProcess = subprocess.Popen[bytes]

_STOP_TIMEOUT_S = 5.0
_POLL_PERIOD_S = 0.1
_PR_SET_PDEATHSIG = 1

_log = logging.getLogger(__name__)


def lock_namespace(processes: Sequence[ProcessDescription]) -> list[socket.socket]:
    """Return the sockets that hold the graph's namespace for as long as they stay open."""
    namespace = processes[-1].namespace
    purposes = ("graph", "emulator") if any(process.is_emulated for process in processes) else ("graph",)
    locks = []
    try:
        for purpose in purposes:
            locks.append(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
            locks[-1].bind(_get_lock_address(namespace, purpose))
    except OSError as error:
        for lock in locks:
            lock.close()
        raise EnvironmentSetupError(
            f"another uav_follow already runs in {namespace}, possibly on a real vehicle; "
            "stop it, or set another namespace:= or ROS_DOMAIN_ID"
        ) from error
    return locks


def is_emulator_running(namespace: str) -> bool:
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as client:
        return client.connect_ex(_get_lock_address(namespace, "emulator")) == 0


def _get_lock_address(namespace: str, purpose: str) -> str:
    """Return a lock's socket address. The namespace is hashed, because an address has at most 107 bytes."""
    key = f"{os.environ.get('ROS_DOMAIN_ID') or 0}{namespace}"
    return f"\0uav_follow/{purpose}/{hashlib.sha256(key.encode()).hexdigest()}"


def run_graph(processes: Sequence[ProcessDescription]) -> int:
    """Run until a stop signal arrives or a node's exit ends the graph, and return the exit status."""
    require_ros()
    locks = prepare_graph(processes)
    stop_signals: list[int] = []
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, lambda received, _: stop_signals.append(received))
    with tempfile.TemporaryDirectory(prefix="uav_follow_") as parameters_directory:
        children: list[ChildProcess] = []
        try:
            children += (start_node(process, Path(parameters_directory)) for process in processes)
            restart_at_s: dict[int, float] = {}
            while not stop_signals:
                time.sleep(_POLL_PERIOD_S)
                for index, process in enumerate(processes):
                    status = children[index].poll()
                    if status is None:
                        continue
                    if process.should_shut_down_graph(status):
                        return status if status >= 0 else 128 - status
                    if index not in restart_at_s:
                        _log.warning("%s exited with status %d; restarting it", process.node, status)
                        restart_at_s[index] = time.monotonic() + process.restart_delay_s
                    if time.monotonic() >= restart_at_s[index]:
                        del restart_at_s[index]
                        children[index] = start_node(process, Path(parameters_directory))
        finally:
            # The controller stops first, so that its stop still reaches a simulated vehicle.
            stop_nodes(children[-1:])
            stop_nodes(children)
            for lock in locks:
                lock.close()
    return 0


def prepare_graph(processes: Sequence[ProcessDescription]) -> list[socket.socket]:
    """Check the graph's preconditions, and return the locks to keep open while it runs."""
    if any(process.package == "mavros" for process in processes) and not is_geoid_installed():
        _log.warning("MAVROS aborts without the geoid egm96-5, which was not found: %s", GEOID_FIX)
    for process in processes:
        if process.node == "camera":
            _check_camera(process)
    return lock_namespace(processes)


def _check_camera(process: ProcessDescription) -> None:
    """Raise a camera error once here, instead of in a node that may respawn before the graph ends."""
    CameraModelProvider(build_parameter_set(IntrinsicsParameters, process.parameters))
    check_device(build_parameter_set(CameraParameters, process.parameters).capture_source)


def require_ros() -> None:
    for module in ("rclpy", "mavros_msgs", "uav_follow.msg"):
        if importlib.util.find_spec(module) is None:
            raise EnvironmentSetupError(
                f"{module} is missing: source ROS 2 and your workspace, or run `make setup`"
            )


def write_ros_arguments(process: ProcessDescription, parameters_directory: Path) -> list[str]:
    """Return the `--ros-args`. They name a file in `parameters_directory`, which is read at startup."""
    # JSON is YAML with unambiguous types. A file keeps a camera's password out of `ps`.
    params_file = parameters_directory / f"{process.node}.yaml"
    content = {"/**": {"ros__parameters": process.parameters}}
    params_file.write_text(json.dumps(content, ensure_ascii=False), encoding="utf-8")
    arguments = ["--ros-args", "--params-file", str(params_file), "--log-level", process.log_level]
    for name, target in {"__ns": process.namespace, **process.remaps}.items():
        arguments += ["-r", f"{name}:={target}"] if target else []
    return arguments


def start_node(process: ProcessDescription, parameters_directory: Path) -> ChildProcess:
    """Start a node's process, after freeing the shared memory of any killed predecessor."""
    remove_stale_shared_memory()
    prctl = ctypes.CDLL(None).prctl

    def detach_process() -> None:
        # Ctrl-C then reaches only the supervisor. In a new session, Linux would ignore the node's niceness.
        os.setpgrp()
        # The kernel stops the node if the supervisor is killed.
        prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)

    return subprocess.Popen(
        [*_get_executable(process), *write_ros_arguments(process, parameters_directory)],
        env={**os.environ, **process.environment},
        stdin=subprocess.DEVNULL,
        preexec_fn=detach_process,
    )


def _get_executable(process: ProcessDescription) -> list[str]:
    if process.package == "uav_follow":
        return [sys.executable, "-m", "uav_follow.ros", process.node]
    from ament_index_python import PackageNotFoundError, get_package_prefix

    try:
        return [str(Path(get_package_prefix(process.package), "lib", process.package, process.node))]
    except PackageNotFoundError as error:
        raise EnvironmentSetupError(f"the ROS package {process.package} is not installed") from error


def stop_nodes(children: Sequence[ChildProcess]) -> None:
    """Send SIGTERM to each process, then SIGKILL after `_STOP_TIMEOUT_S`."""
    for child in children:
        child.terminate()
    for child in children:
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(_STOP_TIMEOUT_S)
        child.kill()
        child.wait()
    remove_stale_shared_memory()
