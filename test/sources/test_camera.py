import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import cv2
import numpy as np
import pytest
from support.waiting import wait_until

from uav_follow.errors import EnvironmentSetupError, InputFileError
from uav_follow.messages.diagnostics import DiagnosticLevel
from uav_follow.sources.camera import Camera, CameraParameters

needs_gstreamer = pytest.mark.skipif(
    not cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER), reason="pip's OpenCV has no GStreamer"
)


def create_gray_image(level):
    return np.full((48, 64, 3), level, np.uint8)


@pytest.fixture
def stream_url():
    """Yield the URL of a loopback MJPEG server that closes each connection after 40 frames.

    The gray level is 50 times the connection count. With the query `?stall`, the connection stays open.
    """
    connections, finished = [], threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            connections.append(self.path)
            jpeg = cv2.imencode(".jpg", create_gray_image(50 * len(connections)))[1].tobytes()
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            part_header = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(jpeg)
            self.wfile.write((part_header + jpeg + b"\r\n") * 40)
            if self.path.endswith("?stall"):
                finished.wait()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://pilot:secret@127.0.0.1:{server.server_port}/video"
        finished.set()
        server.shutdown()


def test_slow_consumer_gets_only_the_latest_frame_with_its_capture_time(tmp_path):
    for index in range(10):
        cv2.imwrite(str(tmp_path / f"{index}.png"), create_gray_image(index))
    before_s = time.monotonic()
    camera = Camera(CameraParameters(source=str(tmp_path), fps=100), lambda: None)
    wait_until(lambda: camera.diagnostic.level == DiagnosticLevel.WARN)
    ended_s = time.monotonic()
    capture = camera.pop_latest_frame()
    assert capture.image[0, 0, 0] == 9
    assert before_s + 0.09 <= capture.capture_time_s <= ended_s
    assert camera.pop_latest_frame() is None


@pytest.mark.slow
def test_dropped_stream_reconnects_and_its_password_is_redacted(stream_url):
    diagnostics, is_constructed = [], threading.Event()
    # The reader thread may call back before the constructor has returned.
    camera = Camera(
        CameraParameters(source=stream_url),
        lambda: is_constructed.wait() and diagnostics.append(camera.diagnostic),
    )
    is_constructed.set()
    wait_until(lambda: (capture := camera.pop_latest_frame()) and capture.image.mean() > 75)
    camera.close()
    errors = [diagnostic.text for diagnostic in diagnostics if diagnostic.level == DiagnosticLevel.ERROR]
    assert "gives no frames; reconnecting" in errors[0]
    assert not any("secret" in text for text in errors)


@pytest.mark.parametrize(
    "source_format",
    [
        pytest.param("{}", id="ffmpeg"),
        pytest.param(
            "souphttpsrc location={} timeout=0 ! multipartdemux ! jpegdec ! videoconvert ! appsink",
            id="gstreamer",
            marks=needs_gstreamer,
        ),
    ],
)
@pytest.mark.slow
def test_stalled_stream_reconnects_without_a_backend_timeout(stream_url, source_format, monkeypatch):
    monkeypatch.setattr("uav_follow.sources.camera._TIMEOUT_PROPERTIES", [])
    monkeypatch.setattr("uav_follow.sources.camera.STREAM_TIMEOUT_MS", 300)
    camera = Camera(CameraParameters(source=source_format.format(f"{stream_url}?stall")), lambda: None)
    start_s = time.monotonic()
    wait_until(lambda: (capture := camera.pop_latest_frame()) and capture.image.mean() > 75)
    camera.close()
    # FFmpeg's default timeout is 30 s.
    assert time.monotonic() - start_s < 15


@pytest.mark.parametrize(
    ("source", "error_type", "expected_message"),
    [
        ("97", EnvironmentSetupError, "/dev/video97"),
        ("missing.mp4", InputFileError, "missing.mp4: no such file"),
    ],
)
def test_missing_source_is_named_in_the_error(source, error_type, expected_message):
    with pytest.raises(error_type, match=expected_message):
        Camera(CameraParameters(source=source), lambda: None)


@pytest.mark.skipif(cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER), reason="this OpenCV has GStreamer")
def test_pipeline_is_rejected_if_opencv_has_no_gstreamer():
    with pytest.raises(EnvironmentSetupError, match="has no GStreamer"):
        Camera(CameraParameters(source="videotestsrc ! appsink"), lambda: None)


@needs_gstreamer
def test_gstreamer_pipeline_yields_bgr_frames():
    source = "videotestsrc pattern=red is-live=true ! videoconvert ! video/x-raw,format=BGR ! appsink"
    camera = Camera(CameraParameters(source=source), lambda: None)
    capture = wait_until(camera.pop_latest_frame)
    camera.close()
    assert capture.image[0, 0].tolist() == pytest.approx([0, 0, 255], abs=3)
