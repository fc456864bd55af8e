"""The DDS environment of the nodes: fast discovery, large images, loopback isolation and shared memory."""

import contextlib
import fcntl
import time
from collections.abc import Mapping
from importlib import resources
from pathlib import Path

from uav_follow.errors import OPENCV_ENVIRONMENT

_PROFILE_VARIABLES = ("FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE")
# Each can name remote peers, which the discovery range does not restrict.
_PEER_VARIABLES = ("ROS_STATIC_PEERS", "ROS_DISCOVERY_SERVER", "CYCLONEDDS_URI")
# Fast DDS creates a lock file shortly before it locks it.
_MIN_LOCK_AGE_S = 1.0
_COMMON_VARIABLES = {
    **OPENCV_ENVIRONMENT,
    # Without these, glibc returns each frame's memory to the kernel and faults it in again.
    "MALLOC_MMAP_THRESHOLD_": "268435456",
    "MALLOC_TRIM_THRESHOLD_": "536870912",
    # The matrices are small: idle worker threads would only spin on the other nodes' cores.
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "OPENCV_FOR_THREADS_NUM": "1",
    "RCUTILS_CONSOLE_OUTPUT_FORMAT": "[{severity}] [{name}] {message}",
}


def get_node_environment(
    inherited: Mapping[str, str], publishes_images: bool, is_loopback_only: bool
) -> dict[str, str]:
    """Return the variables to set for a node. Inherited values take precedence, unless `is_loopback_only`."""
    additions = {name: value for name, value in _COMMON_VARIABLES.items() if name not in inherited}
    if is_loopback_only:
        additions |= get_loopback_environment(inherited)
    profile = "discovery.xml"
    if publishes_images:
        profile = "loopback.xml" if _is_on_loopback({**inherited, **additions}) else "network.xml"
    user_variables = [name for name in _PROFILE_VARIABLES if name in inherited]
    # A user's profile may add a network transport, which the discovery range does not restrict.
    if is_fast_dds(inherited) and (is_loopback_only or not user_variables):
        names = (get_profile_variable(inherited), *user_variables)
        additions |= dict.fromkeys(names, get_profile_path(profile))
    return additions


def get_mavros_environment(inherited: Mapping[str, str]) -> dict[str, str]:
    """Return the variables to set for the MAVROS process that `fcu_url` starts."""
    variables = get_node_environment(inherited, publishes_images=False, is_loopback_only=False)
    variables |= {name: get_profile_path("mavros.xml") for name in _PROFILE_VARIABLES if name in variables}
    # Each unacknowledged command blocks a thread for seconds. With two, setpoints would wait behind them.
    return {"MAVROS_UAS_EXECUTOR_THREADS": inherited.get("MAVROS_UAS_EXECUTOR_THREADS", "4"), **variables}


def get_loopback_environment(inherited: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that confine discovery to this machine, whatever ROS's setup has exported."""
    variables = {name: "" for name in _PEER_VARIABLES if inherited.get(name)}
    variables["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    if inherited.get("ROS_DISTRO") == "humble":
        variables["ROS_LOCALHOST_ONLY"] = "1"
    return variables


def is_fast_dds(environment: Mapping[str, str]) -> bool:
    return (environment.get("RMW_IMPLEMENTATION") or "rmw_fastrtps").startswith("rmw_fastrtps")


def get_profile_variable(environment: Mapping[str, str]) -> str:
    """Fast DDS 3, from Kilted on, renamed the variable. ROS releases sort alphabetically."""
    old_name, new_name = _PROFILE_VARIABLES
    return new_name if environment.get("ROS_DISTRO", "") >= "kilted" else old_name


def get_profile_path(name: str) -> str:
    return str(resources.files("uav_follow") / "ros" / "dds" / name)


def describe_image_transport_fix(environment: Mapping[str, str]) -> str:
    """Return the instruction that lets a third-party camera driver deliver large images."""
    if not is_fast_dds(environment):
        return "make the camera driver publish reliable, and raise net.core.rmem_max"
    path = get_profile_path("loopback.xml" if _is_on_loopback(environment) else "network.xml")
    return f"start the camera driver with the DDS profile: {get_profile_variable(environment)}={path}"


def _is_on_loopback(environment: Mapping[str, str]) -> bool:
    if environment.get("ROS_LOCALHOST_ONLY") == "1":
        return True
    supports_discovery_range = environment.get("ROS_DISTRO") != "humble"
    return supports_discovery_range and environment.get("ROS_AUTOMATIC_DISCOVERY_RANGE") == "LOCALHOST"


def remove_stale_shared_memory(directory: Path = Path("/dev/shm")) -> None:
    """Remove the shared-memory segments of killed processes, which would otherwise fill the RAM.

    The owner of a segment holds a lock on NAME_el until it exits. Port files are shared, and are kept.
    """
    # Fast DDS 3, from Kilted on, renamed its segments.
    patterns = [f"{prefix}_{'[0-9a-f]' * 16}_el" for prefix in ("fastrtps", "fastdds")]
    for lock_path in (path for pattern in patterns for path in directory.glob(pattern)):
        # The owner is running or is another user, or another launcher has removed the file.
        with contextlib.suppress(OSError), lock_path.open() as lock_file:
            if time.time() - lock_path.stat().st_mtime > _MIN_LOCK_AGE_S:
                fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                lock_path.with_name(lock_path.name.removesuffix("_el")).unlink(missing_ok=True)
                lock_path.unlink()
