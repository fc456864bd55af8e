"""The outputs of a simulated flight: a progress line, a video, a trace and a summary."""

import contextlib
import math
import shutil
import sys
from pathlib import Path

from uav_follow.control.parameters import ControllerParameters
from uav_follow.messages.estimate import TargetEstimate
from uav_follow.messages.follow import FollowStatus
from uav_follow.messages.picture import Frame, TargetBox
from uav_follow.ros.sim.parameters import FlightOutputParameters
from uav_follow.sim.flight_log import FlightLog
from uav_follow.sim.flight_metrics import compute_flight_metrics
from uav_follow.sim.graphics.overlay import OverlayVideoWriter
from uav_follow.sim.simulator import Simulator
from uav_follow.sources.file_io import write_atomically
from uav_follow.sources.outputs import check_outputs
from uav_follow.sources.video.writer import VideoWriter

_CLEAR_LINE = "\r\033[K"
# Without a terminal the line cannot be redrawn, so it is printed less often.
_LINE_PERIOD_S = 0.2 if sys.stdout.isatty() else 2.0


class FlightOutputWriter:
    """Observes a simulated flight's messages. `close` writes the files and prints the summary."""

    def __init__(
        self, simulator: Simulator, outputs: FlightOutputParameters, limits: ControllerParameters
    ) -> None:
        self._simulator, self._outputs, self._limits = simulator, outputs, limits
        self._flight_log = FlightLog(simulator)
        paths = {"trace": outputs.trace, "video": outputs.video}
        sim = simulator.parameters
        check_outputs(
            {name: Path(path).expanduser() for name, path in paths.items() if path},
            (Path(path).expanduser() for path in (sim.route_file, sim.elevation_model, sim.calibration_file)),
        )
        self._files = contextlib.ExitStack()
        self._trace_path = outputs.trace and self._files.enter_context(
            write_atomically(Path(outputs.trace).expanduser())
        )
        self._video_writer = None
        if outputs.video:
            writer = VideoWriter(Path(outputs.video).expanduser(), simulator.parameters.fps)
            self._video_writer = OverlayVideoWriter(self._files.enter_context(writer))
        self._frame_count = self._box_count = 0
        self._track_state = self._follow_state = "starting"
        self._distance_text = ""
        self._printed_s = -math.inf

    def handle_message(self, message: object) -> None:
        self._flight_log.handle_message(message)
        if self._video_writer:
            self._video_writer.handle_message(message)
        match message:
            case Frame():
                self._frame_count += 1
            case TargetBox():
                self._box_count += 1
                self._track_state = str(message.state)
            case TargetEstimate(valid=True, vehicle_pose=pose) if pose:
                self._distance_text = f", {math.dist(message.position_enu[:2], pose.position[:2]):.0f} m away"
            case FollowStatus():
                self._follow_state = f"{message.state}: {message.reason}"

    def print_progress(self) -> None:
        simulator = self._simulator
        if simulator.time_s - self._printed_s < _LINE_PERIOD_S:
            return
        self._printed_s = simulator.time_s
        clock = f"{simulator.time_s:3.0f} of {simulator.duration_s:.0f} s"
        line = f"{clock} | {self._track_state}{self._distance_text} | {self._follow_state}"
        if sys.stdout.isatty():
            # Return the cursor to column 0, so that a log line overwrites this one.
            print(_CLEAR_LINE + line[: shutil.get_terminal_size().columns - 1], end="\r", flush=True)
        else:
            print(line, flush=True)

    def close(self) -> None:
        if not self._box_count:
            # Exiting with an exception discards the temporary files and keeps an earlier flight's.
            self._files.__exit__(EOFError, EOFError(), None)
            return
        with self._files:
            if self._trace_path:
                with self._trace_path.open("w", encoding="utf-8") as file:
                    self._flight_log.write_trace(file)
        lines = compute_flight_metrics(self._flight_log, self._limits).format_summary()
        lines.append(f"frames:          the tracker processed {self._box_count} of {self._frame_count}")
        lines += [f"{name + ':':17}{path}" for name, path in vars(self._outputs).items() if path]
        print(_CLEAR_LINE * sys.stdout.isatty() + "\n".join(lines), flush=True)
