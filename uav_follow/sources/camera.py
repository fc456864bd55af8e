"""Live capture from a device, stream, GStreamer pipeline or file, keeping only the latest frame."""

import itertools
import os
import queue
import re
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import cv2

from uav_follow.errors import EnvironmentSetupError, InputError, ParameterError
from uav_follow.messages.diagnostics import Diagnostic, DiagnosticLevel
from uav_follow.messages.picture import Image
from uav_follow.parameters import Parameters, parameter
from uav_follow.sources.frames import DEFAULT_FPS, CorruptFrame, open_frames

PRESETS = ("csi", "usb", "rtsp")
RECONNECT_INTERVAL_S = 1.0
STREAM_TIMEOUT_MS = 5000
_TIMEOUT_PROPERTIES = [
    cv2.CAP_PROP_OPEN_TIMEOUT_MSEC,
    STREAM_TIMEOUT_MS,
    cv2.CAP_PROP_READ_TIMEOUT_MSEC,
    STREAM_TIMEOUT_MS,
]
_STREAMING_DIAGNOSTIC = Diagnostic(DiagnosticLevel.OK, "streaming")
_BGR_APPSINK = (
    "nvvidconv ! video/x-raw,format=BGRx ! videoconvert ! video/x-raw,format=BGR "
    "! appsink drop=true max-buffers=1 sync=false"
)


def build_jetson_pipeline(preset: str, source: str, width: int, height: int, fps: float) -> str:
    """Return a GStreamer pipeline that captures and decodes on Jetson hardware.

    `source` is a device path or number, or a URL for the preset `rtsp`.
    """
    rate = Fraction(fps or DEFAULT_FPS).limit_denominator(1001)
    caps = f"width={width},height={height},framerate={rate.numerator}/{rate.denominator}"
    device_number = source.removeprefix("/dev/video")
    if preset == "csi":
        if not device_number.isdecimal():
            raise ParameterError("with preset csi, source must be the sensor's number, such as 0")
        source_elements = (
            f"nvarguscamerasrc sensor-id={device_number} ! video/x-raw(memory:NVMM),format=NV12,{caps}"
        )
    elif preset == "usb":
        device = _quote_property(f"/dev/video{device_number}" if device_number.isdecimal() else source)
        source_elements = f"v4l2src device={device} io-mode=2 ! image/jpeg,{caps} ! nvv4l2decoder mjpeg=1"
    else:
        if not source.startswith("rtsp"):
            raise ParameterError("with preset rtsp, source must be a URL that starts with rtsp://")
        # rtspsrc buffers 2 s by default. parsebin handles both H.264 and H.265.
        source_elements = (
            f"rtspsrc location={_quote_property(source)} latency=0 ! application/x-rtp,media=video"
        )
        source_elements += " ! parsebin ! nvv4l2decoder"
    return f"{source_elements} ! {_BGR_APPSINK}"


def _quote_property(text: str) -> str:
    """Quote a GStreamer property value, because a password may contain the link separator `!`."""
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


@dataclass(frozen=True)
class CameraParameters(Parameters):
    source: str = parameter(
        "/dev/video0",
        "A device path or number, a video file, an image directory, a stream URL such as rtsp://..., "
        "or a GStreamer pipeline that ends in appsink.",
    )
    preset: str = parameter(
        "none",
        "Camera type for hardware capture and decoding on a Jetson. "
        "On other machines, only none opens the camera.",
        choices=("none", *PRESETS),
    )
    width: int = parameter(
        1280, "Requested image width; the device may select another.", unit="px", limits=(16, 8192)
    )
    height: int = parameter(
        720, "Requested image height; the device may select another.", unit="px", limits=(16, 8192)
    )
    fps: float = parameter(
        0.0,
        "Frame rate requested from a device, or playback rate of a file; 0 uses the source's rate.",
        unit="Hz",
        limits=(0.0, 240.0),
    )
    loop: bool = parameter(False, "Whether playback of a file restarts at its end.")

    @property
    def capture_source(self) -> str:
        """The source string passed to OpenCV, with `preset` expanded to a pipeline."""
        if self.preset == "none":
            return self.source
        return build_jetson_pipeline(self.preset, self.source, self.width, self.height, self.fps)

    @property
    def is_stamped_on_arrival(self) -> bool:
        """Whether the source is a stream or pipeline, for which OpenCV has no capture time."""
        return "://" in self.capture_source or _is_pipeline(self.capture_source)


@dataclass(frozen=True, eq=False)
class CapturedFrame:
    """An image and its capture time on the `time.monotonic` clock."""

    image: Image
    capture_time_s: float


class Camera:
    """Reads a source on a background thread and keeps only the latest frame.

    Drivers queue frames, so a slow consumer would otherwise receive stale ones. `on_update` is called on the
    reader thread whenever there is a new frame or diagnostic.
    """

    def __init__(self, parameters: CameraParameters, on_update: Callable[[], object]) -> None:
        self.diagnostic = _STREAMING_DIAGNOSTIC
        self._parameters = parameters
        self._on_update = on_update
        self._latest_frame_slot: list[CapturedFrame] = []
        self._closing = threading.Event()
        source = parameters.capture_source
        # Open synchronously, so that an invalid source raises instead of being retried forever.
        is_live = "://" in source or _is_pipeline(source) or _get_device_path(source) is not None
        captures = self._read_live_source(self._open_capture()) if is_live else self._play_file()
        self._thread = threading.Thread(target=self._store_latest_frames, args=(captures,), daemon=True)
        self._thread.start()

    def pop_latest_frame(self) -> CapturedFrame | None:
        """Remove and return the latest frame, or return None if there is no new one."""
        return self._latest_frame_slot.pop() if self._latest_frame_slot else None

    def close(self) -> None:
        self._closing.set()
        self._thread.join(RECONNECT_INTERVAL_S)

    def _store_latest_frames(self, captures: Iterator[CapturedFrame]) -> None:
        try:
            for capture in captures:
                self._latest_frame_slot[:] = [capture]
                self._notify_update(_STREAMING_DIAGNOSTIC)
            self._notify_update(Diagnostic(DiagnosticLevel.WARN, f"{self._redacted_name} has ended"))
        except InputError as error:
            self._notify_update(Diagnostic(DiagnosticLevel.ERROR, str(error)))

    def _notify_update(self, diagnostic: Diagnostic) -> None:
        self.diagnostic = diagnostic
        if not self._closing.is_set():
            self._on_update()

    def _play_file(self) -> Iterator[CapturedFrame]:
        """Open a file source, and return an iterator that yields its frames in real time."""
        frames = open_frames(Path(self._parameters.source).expanduser(), self._parameters.fps or None)

        def yield_in_real_time() -> Iterator[CapturedFrame]:
            start_s, duration_s = time.monotonic(), float(frames.stamps_s[-1]) + 1 / frames.fps
            for repetition in itertools.count() if self._parameters.loop else [0]:
                for frame in frames.read(allow_corrupt=True):
                    due_s = start_s + repetition * duration_s + frame.stamp_s
                    if self._closing.wait(max(due_s - time.monotonic(), 0.0)):
                        return
                    if not isinstance(frame, CorruptFrame):
                        yield CapturedFrame(frame.image, due_s)

        return yield_in_real_time()

    def _read_live_source(self, device: cv2.VideoCapture) -> Iterator[CapturedFrame]:
        """Yield the frames of a live source, reconnecting whenever it fails or stalls."""
        while True:
            yield from self._read_until_stalled(device)
            self._notify_update(
                Diagnostic(DiagnosticLevel.ERROR, f"{self._redacted_name} gives no frames; reconnecting")
            )
            if self._closing.wait(RECONNECT_INTERVAL_S):
                return
            try:
                device = self._open_capture()
            except InputError:
                continue

    def _read_until_stalled(self, device: cv2.VideoCapture) -> Iterator[CapturedFrame]:
        """Yield the frames of `device` until it fails, or until STREAM_TIMEOUT_MS after its last frame.

        Before OpenCV 4.7, as in Ubuntu 22.04 and 24.04, `grab` blocks forever on a stalled GStreamer
        pipeline. It therefore runs on its own thread, which a timeout abandons.
        """
        captures: queue.SimpleQueue[CapturedFrame | None] = queue.SimpleQueue()
        abandoned = threading.Event()

        def read_frames() -> None:
            try:
                while not (self._closing.is_set() or abandoned.is_set()) and device.grab():
                    capture_time_s = _get_capture_time_s(device)
                    if (image := device.retrieve()[1]) is not None:
                        if image.shape[2:] == (4,):
                            image = cv2.cvtColor(image, cv2.COLOR_BGRA2BGR)
                        captures.put(CapturedFrame(image, capture_time_s))
            finally:
                device.release()
                captures.put(None)

        threading.Thread(target=read_frames, daemon=True).start()
        # The first frame has no timeout, or a source with no data would leak a thread per reconnection.
        capture = captures.get()
        try:
            while capture is not None:
                yield capture
                capture = captures.get(timeout=STREAM_TIMEOUT_MS / 1000)
        except queue.Empty:
            abandoned.set()

    def _open_capture(self) -> cv2.VideoCapture:
        source = self._parameters.capture_source
        if _is_pipeline(source):
            if not cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER):
                raise EnvironmentSetupError(
                    "this OpenCV has no GStreamer backend (no pip build does); use the system's OpenCV"
                )
            # An older GStreamer backend has no timeouts, and fails to open when given one.
            has_timeouts = tuple(map(int, cv2.__version__.split(".")[:2])) >= (4, 7)
            device = cv2.VideoCapture(source, cv2.CAP_GSTREAMER, _TIMEOUT_PROPERTIES if has_timeouts else [])
        elif path := _get_device_path(source):
            device = self._open_device(path)
        else:
            device = cv2.VideoCapture(source, cv2.CAP_FFMPEG, _TIMEOUT_PROPERTIES)
        if not device.isOpened():
            raise EnvironmentSetupError(f"cannot open {self._redacted_name}")
        return device

    def _open_device(self, path: Path) -> cv2.VideoCapture:
        check_device(str(path))
        device = cv2.VideoCapture(str(path), cv2.CAP_V4L2)
        # Uncompressed 720p reaches only 10 Hz over USB 2.
        device.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter_fourcc(*"MJPG"))
        device.set(cv2.CAP_PROP_FRAME_WIDTH, self._parameters.width)
        device.set(cv2.CAP_PROP_FRAME_HEIGHT, self._parameters.height)
        if self._parameters.fps:
            device.set(cv2.CAP_PROP_FPS, self._parameters.fps)
        return device

    @property
    def _redacted_name(self) -> str:
        """The source for log messages, without URL credentials or query."""
        if _is_pipeline(self._parameters.source):
            return "the camera's GStreamer pipeline"
        return "the camera " + re.sub(r"(?<=://).*@|\?.*", "", self._parameters.source)


def check_device(source: str) -> None:
    """Reject a `source` that names a device which is absent or inaccessible."""
    if (path := _get_device_path(source)) is None:
        return
    if not path.exists():
        available_devices = ", ".join(sorted(map(str, Path("/dev").glob("video*")))) or "none"
        raise EnvironmentSetupError(f"there is no camera {path}; available devices: {available_devices}")
    if not os.access(path, os.R_OK | os.W_OK):
        raise EnvironmentSetupError(
            f"permission denied for camera {path}; add this user to the group 'video'"
        )


def _is_pipeline(source: str) -> bool:
    return "!" in source and "appsink" in source


def _get_device_path(source: str) -> Path | None:
    if source.isdecimal():
        return Path(f"/dev/video{source}")
    return Path(source) if source.startswith("/dev/") and not source.startswith("/dev/shm/") else None


def _get_capture_time_s(device: cv2.VideoCapture) -> float:
    """Return the V4L2 buffer timestamp on the monotonic clock, or else the arrival time.

    Other backends count from the start of the stream, so their timestamps fail the 1 s plausibility check.
    """
    now_s, backend_time_s = time.monotonic(), device.get(cv2.CAP_PROP_POS_MSEC) / 1000
    return float(backend_time_s) if 0 <= now_s - backend_time_s < 1 else now_s
