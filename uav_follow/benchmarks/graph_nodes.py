"""The ROS nodes that drive and measure a real graph for `bench graph` and `bench endurance`."""

import asyncio
import contextlib
import dataclasses
import itertools
import math
import os
import socket
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import aiohttp
import numpy as np

from uav_follow.benchmarks import SIZES
from uav_follow.benchmarks.graph import GraphRun
from uav_follow.errors import EnvironmentSetupError
from uav_follow.geometry.box import Box
from uav_follow.messages.diagnostics import PipelineLatency, Reply
from uav_follow.messages.follow import FollowStatus
from uav_follow.messages.picture import Frame, Image, TargetBox, TrackState
from uav_follow.ros.base.node import run_node
from uav_follow.ros.base.simulated_source import SimulatedSourceNode
from uav_follow.ros.bringup import supervisor
from uav_follow.ros.bringup.environment import get_profile_variable
from uav_follow.ros.bringup.graph import describe_graph
from uav_follow.ros.conversions import topics
from uav_follow.ros.conversions.images import to_image_message
from uav_follow.ros.conversions.primitives import to_time
from uav_follow.sim.scenes import Scene, SceneOptions
from uav_follow.sources.assumed_vehicle import AssumedVehicle, AssumedVehicleParameters

RATE_HZ = 30.0
# Two seconds of a walk, played forward and backward.
_CLIP_FRAMES = range(150, 210)
_NAMESPACE = f"/bench_{os.getpid()}"
# The latency benchmark measures between these two intervals.
_WARM_UP_S = 5.0
_DRAIN_S = 0.5
# The schedule of each round of the endurance benchmark.
_ROUND_S = 30.0
_BLACKOUT_INTERVAL_S = (15.0, 23.0)
_VIEWER_DURATION_S = 10.0
# After these rounds, each node has made the allocations that only a viewer or a target loss causes.
_WARM_UP_ROUNDS = 2


class BenchmarkSourceNode(SimulatedSourceNode):
    """Launches a graph, plays a clip, selects the target and engages. Its own load is not measured.

    A subclass calls `publish_frame` on a timer, and finally sets `results` and `is_done`.
    """

    def __init__(self, graph_run: GraphRun, directory: Path) -> None:
        super().__init__("bench")
        self.graph_run = graph_run
        self.results: Any = None
        self.is_selection_pending = True
        width, height = SIZES[graph_run.size]
        scene = Scene("walk", graph_run.seed, SceneOptions(width=width, height=height, camera="follow"))
        clip = [
            (self.prepare_image(scene.render_frame(index).image), scene.compute_label(index).box)
            for index in _CLIP_FRAMES
        ]
        self.clip = itertools.cycle(clip + clip[-2:0:-1])
        self._vehicle = AssumedVehicle(AssumedVehicleParameters(latitude_deg=47.4, longitude_deg=8.5))
        self._truth: dict[int, Box | None] = {}
        self.create_source_interfaces(lambda width, height: scene.camera)
        self.subscribe_topic(topics.BOX, self.handle_box)
        self.subscribe_topic(topics.STATUS, self.handle_status)
        # Only the image publisher, which is this process, has the DDS profile with the large segment.
        os.environ.pop(get_profile_variable(os.environ), None)
        self.launched_s = time.monotonic()
        self._children = [
            supervisor.start_node(
                dataclasses.replace(process, environment=graph_run.filter_environment(process.environment)),
                directory,
            )
            for process in describe_graph("follow", self.get_graph_arguments())
        ]
        self.pids = [child.pid for child in self._children]

    def get_graph_arguments(self) -> dict[str, str]:
        arguments = {"namespace": _NAMESPACE, "image_topic": topics.IMAGE.name, "log_level": "fatal"}
        arguments |= {"mavros_prefix": "vehicle", "listen_only": "true", "mount": "stabilised"}
        return {**arguments, **self.graph_run.graph_arguments}

    def prepare_image(self, image: Image) -> Any:
        """Return what `publish_frame` takes. A driver captures into a message, so that copy is not timed."""
        return to_image_message(Frame(0.0, image), "") if self.graph_run.is_driver else image

    def publish_frame(self, image: Any, box: Box | None) -> float:
        """Publish `image` and the vehicle's telemetry, store the true `box`, and return the stamp."""
        stamp_s = self.get_time_s()
        self._truth[compute_frame_key(stamp_s)] = box
        self.route_messages(self._vehicle.create_messages(stamp_s))
        if self.graph_run.is_driver:
            image.header.stamp = to_time(stamp_s)
            self.camera_publisher.publish_info(stamp_s, image.width, image.height)
            self.camera_publisher.image_publisher.publish(image)
        else:
            self.route_messages([Frame(stamp_s, image)])
        return stamp_s

    def handle_box(self, target: TargetBox) -> None:
        if (box := self._truth.pop(compute_frame_key(target.stamp_s), None)) and self.is_selection_pending:
            self.is_selection_pending = False
            self.follow_client.select_target(box, target.stamp_s, self._handle_select_reply)

    def _handle_select_reply(self, reply: Reply) -> None:
        self.is_selection_pending = not reply.success

    def handle_status(self, status: FollowStatus) -> None:
        if status.ready and not status.engaged:
            self.follow_client.engage(lambda reply: None)

    def close(self) -> None:
        supervisor.stop_nodes(self._children)


class LatencySourceNode(BenchmarkSourceNode):
    """Measures the tracked fraction of frames, latency, CPU load, memory and startup time."""

    def start_source(self) -> None:
        self._measured_keys: set[int] = set()
        self._tracked_keys: set[int] = set()
        self._latencies_s: list[float] = []
        self._cpu_at_start_s: float | None = None
        self._measure_from_s = time.monotonic() + _WARM_UP_S
        self.subscribe_topic(topics.LATENCY, self._handle_latency)
        self.create_steady_timer(1 / RATE_HZ, self._handle_timer)

    def handle_box(self, target: TargetBox) -> None:
        super().handle_box(target)
        if target.box:
            self._tracked_keys.add(compute_frame_key(target.stamp_s))

    def _handle_latency(self, latency: PipelineLatency) -> None:
        if self._measured_keys:
            self._latencies_s.append(latency.latency_s)

    def _handle_timer(self) -> None:
        elapsed_s = time.monotonic() - self._measure_from_s
        if elapsed_s > self.graph_run.seconds + _DRAIN_S:
            self._finish(elapsed_s)
            return
        if elapsed_s >= 0 and self._cpu_at_start_s is None:
            self._cpu_at_start_s = read_cpu_time_s(self.pids)
        stamp_s = self.publish_frame(*next(self.clip))
        if 0 <= elapsed_s <= self.graph_run.seconds:
            self._measured_keys.add(compute_frame_key(stamp_s))

    def _finish(self, elapsed_s: float) -> None:
        # Relative to the nominal frame rate, so that a delayed publisher does not mask dropped frames.
        expected_count = max(len(self._measured_keys), self.graph_run.seconds * RATE_HZ)
        median_s, p99_s = np.percentile(self._latencies_s or [np.nan], (50, 99))
        cores = (read_cpu_time_s(self.pids) - (self._cpu_at_start_s or 0.0)) / elapsed_s
        self.results = [
            f"{len(self._tracked_keys & self._measured_keys) / expected_count:.1%}",
            f"{1000 * median_s:.1f}",
            f"{1000 * p99_s:.1f}",
            f"{cores:.2f}",
            f"{read_memory_bytes(self.pids) / 1e6:.0f}",
            f"{read_memory_bytes([*self.pids, os.getpid()], ('Pss_Shmem:',)) / 1e6:.0f}",
            f"{self.graph_connected_s - self.launched_s:.1f}",
        ]
        self.is_done = True


class EnduranceSourceNode(BenchmarkSourceNode):
    """Repeats rounds of a selection, a console viewer and a period of black frames."""

    def __init__(self, graph_run: GraphRun, directory: Path) -> None:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self._console_port = listener.getsockname()[1]
        self._counts: Counter[str] = Counter()
        self._received_s: dict[str, float] = {}
        self._longest_gap_s = {"boxes": 0.0, "statuses": 0.0}
        self._state, self._is_engaged = TrackState.IDLE, False
        super().__init__(graph_run, directory)
        self._black_image = self.prepare_image(np.zeros((*SIZES[graph_run.size][::-1], 3), np.uint8))

    def get_graph_arguments(self) -> dict[str, str]:
        return super().get_graph_arguments() | {"console_port": str(self._console_port)}

    def start_source(self) -> None:
        self._start_s = time.monotonic()
        self._memory_bytes: list[int] = []
        self.create_steady_timer(1 / RATE_HZ, self._handle_timer)

    def handle_box(self, target: TargetBox) -> None:
        super().handle_box(target)
        self._record_arrival("boxes")
        self._counts["losses"] += target.state is TrackState.LOST and self._state is not TrackState.LOST
        self._counts["selections"], self._state = target.selection, target.state

    def handle_status(self, status: FollowStatus) -> None:
        super().handle_status(status)
        self._record_arrival("statuses")
        self._counts["engagements"] += status.engaged and not self._is_engaged
        self._is_engaged = status.engaged

    def _record_arrival(self, topic: str) -> None:
        now_s = time.monotonic()
        if self._counts["frames"]:
            gap_s = now_s - self._received_s.get(topic, now_s)
            self._longest_gap_s[topic] = max(self._longest_gap_s[topic], gap_s)
            self._received_s[topic] = now_s
        self._counts[topic] += 1

    def _handle_timer(self) -> None:
        round_index, phase_s = divmod(time.monotonic() - self._start_s, _ROUND_S)
        if round_index >= len(self._memory_bytes):
            # File-backed pages are excluded, because their proportional size depends on other processes.
            self._memory_bytes.append(read_memory_bytes(self.pids, ("Pss_Anon:",)))
            if round_index >= math.ceil(self.graph_run.seconds / _ROUND_S):
                self._finish()
                return
            self.is_selection_pending = True
            threading.Thread(target=asyncio.run, args=[self._run_viewer()], daemon=True).start()
        image, box = next(self.clip)
        is_blackout = _BLACKOUT_INTERVAL_S[0] < phase_s < _BLACKOUT_INTERVAL_S[1]
        self.publish_frame(self._black_image if is_blackout else image, box)
        self._counts["frames"] += 1

    async def _run_viewer(self) -> None:
        async with aiohttp.ClientSession(f"http://127.0.0.1:{self._console_port}") as client:
            with contextlib.suppress(asyncio.TimeoutError, aiohttp.ClientError):
                await asyncio.wait_for(
                    asyncio.gather(self._run_control_channel(client), self._run_video_channel(client)),
                    _VIEWER_DURATION_S,
                )

    async def _run_control_channel(self, client: aiohttp.ClientSession) -> None:
        control = await client.ws_connect("/control")
        await control.send_json({})
        async for _ in control:
            await control.send_json({"type": "alive"})

    async def _run_video_channel(self, client: aiohttp.ClientSession) -> None:
        video = await client.ws_connect("/video")
        await video.send_json({})
        self._counts["viewers"] += 1
        async for message in video:
            is_image = message.type is aiohttp.WSMsgType.BINARY
            self._counts["images"] += is_image
            # An image is acknowledged twice: when it is received and when it is drawn.
            for _ in range(1 + is_image):
                await video.send_json({})

    def _finish(self) -> None:
        for topic in self._longest_gap_s:
            self._record_arrival(topic)
        counts = self._counts
        warm_bytes = self._memory_bytes[min(_WARM_UP_ROUNDS, len(self._memory_bytes) - 1) :]
        max_growth, final_growth = max(warm_bytes) / warm_bytes[0] - 1, warm_bytes[-1] / warm_bytes[0] - 1
        events = ("selections", "engagements", "losses", "viewers", "images")
        gaps = (f"{gap_s:.2f} s between {topic}" for topic, gap_s in self._longest_gap_s.items())
        lines = [
            f"events:          {', '.join(f'{counts[name]} {name}' for name in events)}",
            f"frames:          {counts['boxes'] - 1} of {counts['frames']} processed",
            f"longest gap:     {', '.join(gaps)}",
            f"heap and stacks: {warm_bytes[0] / 1e6:.0f} MB after warm-up, "
            f"at most {max_growth:+.1%}, at the end {final_growth:+.1%}",
        ]
        self.results = lines, list_shared_memory_files(self.pids)
        self.is_done = True


SOURCE_NODES = {"latency": LatencySourceNode, "endurance": EnduranceSourceNode}


def run_source_node(node_class: type[BenchmarkSourceNode], graph_run: GraphRun) -> Any:
    """Run a source node until it finishes, stop its graph, and return its results."""
    sources: list[BenchmarkSourceNode] = []
    with tempfile.TemporaryDirectory() as directory:

        def create_node() -> BenchmarkSourceNode:
            sources.append(node_class(graph_run, Path(directory)))
            return sources[0]

        ros_arguments = ["-r", f"__ns:={_NAMESPACE}", "-p", "mavros_prefix:=vehicle", "--log-level", "fatal"]
        run_node(create_node, ["--ros-args", *ros_arguments])
    if not sources or sources[0].results is None:
        raise EnvironmentSetupError("the graph stopped before the benchmark finished")
    return sources[0].results


def compute_frame_key(stamp_s: float) -> int:
    """Return an integer key for `stamp_s` that is robust to rounding in transport."""
    return round(stamp_s * 1e4)


def read_cpu_time_s(pids: Sequence[int]) -> float:
    """Return the total user and system CPU time of the processes."""
    stats = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids]
    return sum(int(stat[11]) + int(stat[12]) for stat in stats) / os.sysconf("SC_CLK_TCK")


def read_memory_bytes(pids: Sequence[int], field_names: tuple[str, ...] = ("Pss_Anon:", "Pss_File:")) -> int:
    """Return the total proportional set size, which counts a library once, without shared memory."""
    lines = [
        line.split() for pid in pids for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    ]
    return 1024 * sum(int(fields[1]) for fields in lines if fields[0] in field_names)


def list_shared_memory_files(pids: Sequence[int]) -> set[Path]:
    """Return the Fast DDS shared memory files that the processes have mapped."""
    maps = "".join(Path(f"/proc/{pid}/maps").read_text() for pid in pids)
    return {Path(field) for field in maps.split() if field.startswith("/dev/shm/fast")}
