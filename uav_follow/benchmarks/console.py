"""`uav-follow bench console`: the latency from a frame's exposure, through the ROS graph, to a browser."""

import argparse
import asyncio
import contextlib
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np

from uav_follow.errors import EnvironmentSetupError

_EXECUTABLE_NAMES = ("chromium", "chromium-browser", "google-chrome")
_FLAGS = ("--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update")
_PACKET_BYTES = 1400
_STARTUP_TIMEOUT_S = 60.0


@contextlib.contextmanager
def launch_chromium() -> Iterator[Any]:
    """Yield a Playwright browser that uses the Chromium on PATH."""
    program = next(filter(None, map(shutil.which, _EXECUTABLE_NAMES)), None)
    if program is None:
        raise EnvironmentSetupError("Chromium is not on PATH: apt-get install chromium")
    try:
        from playwright.sync_api import sync_playwright
    except ImportError as error:
        raise EnvironmentSetupError("Playwright is not installed: pip install playwright") from error
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=_FLAGS)


@contextlib.contextmanager
def launch_simulation(*assignments: str) -> Iterator[str]:
    """Start `uav-follow run sim` with `assignments`, and yield the console URL that it prints."""
    command = [sys.executable, "-m", "uav_follow", "run", "sim", *assignments]
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(command, stdout=log, stderr=subprocess.STDOUT) as graph,
    ):
        try:
            deadline_s = time.monotonic() + _STARTUP_TIMEOUT_S
            while not (url_match := re.search(r"Console: (\S+)", Path(log.name).read_text(errors="replace"))):
                if graph.poll() is not None or time.monotonic() > deadline_s:
                    raise EnvironmentSetupError("`uav-follow run sim` printed no console URL")
                time.sleep(0.1)
            yield url_match[1]
        except Exception:
            print(Path(log.name).read_text(errors="replace"), end="", file=sys.stderr)
            raise
        finally:
            graph.terminate()


class ThrottledProxy:
    """A loopback TCP proxy with limited bandwidth. Connections share one queue per direction."""

    def __init__(self, url: str, megabits_per_s: float, one_way_s: float = 0.0) -> None:
        self._port, self._one_way_s = urlsplit(url).port, one_way_s
        self._seconds_per_byte = 8 / (megabits_per_s * 1e6)
        self._busy_until_s = {"up": 0.0, "down": 0.0}
        # While true, data is buffered and connections stay open, as with TCP during a radio outage.
        self.is_down = False
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}/"
        self._closing = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve()), daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    async def _serve(self) -> None:
        with contextlib.closing(await asyncio.start_server(self._handle_connection, sock=self._listener)):
            while not self._closing.is_set():
                await asyncio.sleep(0.1)

    async def _handle_connection(
        self, from_page: asyncio.StreamReader, to_page: asyncio.StreamWriter
    ) -> None:
        with contextlib.closing(to_page), contextlib.suppress(OSError, asyncio.CancelledError):
            from_console, to_console = await asyncio.open_connection("127.0.0.1", self._port)
            await asyncio.gather(
                self._forward_stream(from_page, to_console, "up"),
                self._forward_stream(from_console, to_page, "down"),
            )

    async def _forward_stream(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, direction: str
    ) -> None:
        packets: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()

        async def enqueue_packets() -> None:
            with contextlib.suppress(OSError):
                while data := await reader.read(_PACKET_BYTES):
                    start_s = max(self._busy_until_s[direction], time.monotonic())
                    self._busy_until_s[direction] = start_s + len(data) * self._seconds_per_byte
                    packets.put_nowait((self._busy_until_s[direction] + self._one_way_s, data))
            packets.put_nowait((0.0, b""))

        async def send_packets() -> None:
            with contextlib.closing(writer):
                while (packet := await packets.get())[1]:
                    while (wait_s := packet[0] - time.monotonic()) > 0 or self.is_down:
                        await asyncio.sleep(0.02 if self.is_down else wait_s)
                    writer.write(packet[1])

        await asyncio.gather(enqueue_packets(), send_packets())


# The bandwidth in Mbit/s and the one-way latency in seconds.
LINKS = {"loopback": None, "2-mbit": (2.0, 0.02), "0.5-mbit": (0.5, 0.05)}
_ROW_FORMAT = "{:10}{:>7}{:>11}{:>9}{:>10}{:>9}"
_SETTLING_S = 4.0
_STOP_PRESS_COUNT = 5
# The simulator stamps frames with the system clock, which the page reads too. A task that is queued from an
# animation frame runs after that frame is painted.
_MEASURE_VIDEO_SCRIPT = """(seconds) => new Promise((resolve) => {
  const video = document.getElementById("video"), samples = [];
  new MutationObserver(() => {
    const { stamp, width } = video.dataset;
    requestAnimationFrame(() => setTimeout(() => samples.push([Date.now() / 1000 - stamp, Number(width)])));
  }).observe(video, { attributeFilter: ["data-stamp"] });
  setTimeout(() => resolve(samples), 1000 * seconds);
})"""
_MEASURE_STOP_SCRIPT = """() => new Promise((resolve) => {
  const note = document.getElementById("stop-note"), pressTimeMs = performance.now();
  document.getElementById("stop").dispatchEvent(new PointerEvent("pointerdown"));
  const reportLatency = () => resolve((performance.now() - pressTimeMs) / 1000);
  new MutationObserver(reportLatency).observe(note, { childList: true });
})"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("assignments", nargs="*", metavar="NAME:=VALUE", help="arguments of `uav-follow run sim`")
    add(
        "--link",
        action="append",
        choices=LINKS,
        help="the link to the browser; may be repeated (default: all)",
    )
    add("--seconds", type=float, default=15.0, help="the duration of each measurement (default: 15)")


def run(arguments: argparse.Namespace) -> int:
    values = {"namespace": f"bench_{os.getpid()}", "mavros_prefix": "vehicle", "console_port": 0}
    values |= {"scenario": "errands", "seed": 4242, "duration_s": 3600, "camera_delay_s": 0}
    overridden_names = {assignment.partition(":=")[0] for assignment in arguments.assignments}
    defaults = [f"{name}:={value}" for name, value in values.items() if name not in overridden_names]
    with launch_chromium() as browser:
        print(_ROW_FORMAT.format("link", "fps", "median ms", "95th ms", "width px", "Stop ms"))
        for name in arguments.link or LINKS:
            with contextlib.ExitStack() as stack:
                url = stack.enter_context(launch_simulation(*defaults, *arguments.assignments))
                if link := LINKS[name]:
                    url = stack.enter_context(contextlib.closing(ThrottledProxy(url, *link))).url
                page = stack.enter_context(browser.new_page(viewport={"width": 1280, "height": 800}))
                print(_ROW_FORMAT.format(name, *_measure_latencies(page, url, arguments.seconds)), flush=True)
    return 0


def _measure_latencies(page: Any, url: str, seconds: float) -> list[str]:
    page.goto(url)
    page.wait_for_selector("#video[data-stamp]", timeout=60_000)
    page.wait_for_timeout(1000 * _SETTLING_S)
    samples = page.evaluate(_MEASURE_VIDEO_SCRIPT, seconds)
    latencies_s, widths_px = np.array(samples or [(np.nan, np.nan)]).T
    stop_latencies_s = []
    for _ in range(_STOP_PRESS_COUNT):
        stop_latencies_s.append(page.evaluate(_MEASURE_STOP_SCRIPT))
        page.wait_for_timeout(330)
    latencies_ms = 1000 * np.percentile(latencies_s, (50, 95))
    integer_cells = (*latencies_ms, np.median(widths_px), 1000 * np.median(stop_latencies_s))
    return [f"{len(samples) / seconds:.1f}", *(f"{number:.0f}" for number in integer_cells)]
