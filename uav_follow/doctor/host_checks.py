"""Checks of the host's libraries, models and operating system. They must run even if imports are broken."""

import importlib.util
import os
import pwd
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from uav_follow.doctor.finding import Finding, create_failure, create_pass, create_warning
from uav_follow.errors import InputError
from uav_follow.models import inference
from uav_follow.models.catalog import MODELS, ModelState
from uav_follow.models.inference import ModelSession, has_onnx_runtime

GEOID_FIX = "sudo geographiclib-get-geoids egm96-5"
# logind never removes the shared memory of system users, whose ids are lower.
_FIRST_LOGIN_UID = 1000
# The camera's 128 MiB segment, plus a margin for the other nodes' segments.
MIN_SHARED_MEMORY_BYTES = 160 << 20
_MIN_OPENCV_VERSION = (4, 5)
_SYSTEM_OPENCV_FIX = "pip uninstall every opencv-* package, so that the system's build is found"


def check_host(root: Path = Path("/"), uid: int | None = None) -> Iterator[Finding]:
    """Yield a warning for each problem in the file system at `root`, for the user `uid`."""
    uid = os.getuid() if uid is None else uid
    prefixes = filter(None, os.environ.get("AMENT_PREFIX_PATH", "").split(":"))
    if any(Path(prefix, "lib/mavros").is_dir() for prefix in prefixes) and not is_geoid_installed(root):
        yield create_warning("geoid", "egm96-5 was not found, and MAVROS aborts without it", GEOID_FIX)
    if _is_shared_memory_removed_at_logout(root, uid):
        text = "logind deletes this user's DDS segments at logout (RemoveIPC)"
        yield create_warning("shared memory", text, 'sudo loginctl enable-linger "$USER"')
    segments = [path for name in ("fastrtps_*", "fastdds_*") for path in (root / "dev/shm").glob(name)]
    if owners := sorted({_get_owner(path, uid) for path in segments} - {uid}):
        text = f"DDS segments belong to uid {owners[0]}, whose nodes exchange no data with uid {uid}"
        yield create_warning("shared memory", text, "run all nodes as one user; in Docker set HOST_UID")


def is_geoid_installed(root: Path = Path("/")) -> bool:
    directories = [root / prefix / "share/GeographicLib/geoids" for prefix in ("usr", "usr/local")]
    for variable, suffix in (("GEOGRAPHICLIB_GEOID_PATH", ""), ("GEOGRAPHICLIB_DATA", "geoids")):
        if value := os.environ.get(variable):
            directories = [Path(value, suffix)]
            break
    return any((directory / "egm96-5.pgm").is_file() for directory in directories)


def _get_owner(path: Path, default_uid: int) -> int:
    try:
        return path.stat().st_uid
    except FileNotFoundError:
        return default_uid


def _is_shared_memory_removed_at_logout(root: Path, uid: int) -> bool:
    if uid < _FIRST_LOGIN_UID or not (root / "run/systemd/seats").is_dir():
        return False
    names = [user.pw_name for user in pwd.getpwall() if user.pw_uid == uid]
    if any((root / "var/lib/systemd/linger" / name).exists() for name in names):
        return False
    paths = [*root.glob("etc/systemd/logind.conf"), *sorted(root.glob("etc/systemd/logind.conf.d/*.conf"))]
    settings = re.findall(r"^RemoveIPC\s*=\s*(\w+)", "\n".join(map(Path.read_text, paths)), re.MULTILINE)
    return not settings or settings[-1].lower() in ("yes", "true", "on", "1")


def check_machine() -> Iterator[Finding]:
    """Yield all findings that need no running graph. The OpenCV finding is first."""
    yield check_opencv()
    yield check_cv_bridge()
    yield check_providers()
    yield from check_models()
    yield check_shared_memory()
    yield from check_host()
    yield from check_middleware()


def check_opencv() -> Finding:
    if error := _find_import_error("cv2"):
        return create_failure(
            "OpenCV", error, "apt install python3-opencv, and keep the NumPy that it was built for"
        )
    import cv2

    version = f"{cv2.__version__} at {cv2.__file__}"
    if tuple(map(int, cv2.__version__.split(".")[:2])) < _MIN_OPENCV_VERSION:
        return create_failure("OpenCV", version, "install OpenCV 4.5 or later")
    if not cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER):
        return create_warning(
            "OpenCV",
            f"{version} has no GStreamer, so CSI cameras and presets cannot open",
            _SYSTEM_OPENCV_FIX,
        )
    return create_pass("OpenCV", f"{version}, with GStreamer")


def check_cv_bridge() -> Finding:
    import numpy

    subject, version = "NumPy", numpy.__version__
    if importlib.util.find_spec("cv_bridge") is None:
        return create_pass(subject, f"{version}, without cv_bridge, which only Bayer and YUV images need")
    # The package imports its compiled part lazily, and that is the part which fails.
    if error := _find_import_error("cv_bridge.boost.cv_bridge_boost"):
        fix = 'pip install "numpy<2", as cv_bridge from apt is built for NumPy 1'
        return create_warning(
            subject, f"{version} breaks cv_bridge, so Bayer and YUV images are rejected: {error}", fix
        )
    return create_pass(subject, f"{version}, and cv_bridge works with it")


def check_providers() -> Finding:
    subject = "ONNX Runtime"
    if not has_onnx_runtime():
        return create_warning(
            subject, "missing, so no model can run", "make jetson, or pip install onnxruntime"
        )
    if error := _find_import_error("onnxruntime"):
        return create_warning(
            subject, error, "pip uninstall onnxruntime onnxruntime-gpu, then install one of them"
        )
    import onnxruntime

    available = onnxruntime.get_available_providers()
    text = f"{onnxruntime.__version__} offers {', '.join(available)}"
    if inference.JETSON_RELEASE.is_file() and inference.CUDA not in available:
        return create_warning(
            subject, text, "pip uninstall onnxruntime, which hides the GPU build, then make jetson"
        )
    return create_pass(subject, text)


def check_models() -> Iterator[Finding]:
    for name, model in MODELS.items():
        if model.state is not ModelState.PRESENT:
            yield create_warning(
                name, f"{model.state}; it is for {model.purpose}", f"uav-follow models get {name}"
            )
            continue
        try:
            in_use = {ModelSession(file.path).provider for file in model.files}
        except (InputError, ImportError) as error:
            yield create_warning(name, str(error), "see the finding on ONNX Runtime")
            continue
        import onnxruntime

        text = f"runs on {', '.join(sorted(in_use))}"
        available = onnxruntime.get_available_providers()
        if inference.CUDA in available and inference.CPU in in_use:
            yield create_warning(
                name, text, "install an onnxruntime-gpu that was built for this board and its CUDA"
            )
        elif inference.TENSORRT in available and in_use != {inference.TENSORRT}:
            yield create_warning(name, text, "uav-follow models build")
        else:
            yield create_pass(name, text)


def check_shared_memory() -> Finding:
    free_bytes = shutil.disk_usage("/dev/shm").free
    text = f"{free_bytes >> 20} MiB free in /dev/shm"
    if free_bytes < MIN_SHARED_MEMORY_BYTES:
        fix = "in Docker use --ipc=host; else stop all nodes and run `fastdds shm clean`"
        return create_failure("shared memory", f"{text}, so most frames would be lost", fix)
    return create_pass("shared memory", text)


def check_middleware() -> Iterator[Finding]:
    name = os.environ.get("RMW_IMPLEMENTATION")
    if name and not name.startswith("rmw_fastrtps"):
        text = f"{name} ignores the package's DDS profiles, so large images may be lost"
        yield create_warning(
            "middleware", text, "export RMW_IMPLEMENTATION=rmw_fastrtps_cpp, or tune it yourself"
        )


def _find_import_error(module: str) -> str | None:
    """Return the import's error, or None. It runs in a subprocess, as a NumPy ABI mismatch can crash."""
    result = subprocess.run([sys.executable, "-c", f"import {module}"], capture_output=True, text=True)
    if result.returncode == 0:
        return None
    return (result.stderr.strip().splitlines() or [f"importing {module} crashes Python"])[-1]
