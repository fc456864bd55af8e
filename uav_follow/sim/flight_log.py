"""The per-frame log of a simulated flight: the ground truth and the published outputs."""

import bisect
import csv
import math
from dataclasses import dataclass
from typing import TextIO

from uav_follow.messages.estimate import TargetEstimate
from uav_follow.messages.follow import FollowState, FollowStatus
from uav_follow.messages.picture import TargetBox
from uav_follow.messages.vehicle import Setpoint
from uav_follow.sim.simulator import GroundTruthSample, Simulator

TRACE_COLUMNS = (
    *("t", "vehicle_x", "vehicle_y", "vehicle_z", "target_x", "target_y", "target_z"),
    *("estimate_x", "estimate_y", "setpoint_x", "setpoint_y", "in_view", "state"),
    *("setpoint_z", "vehicle_yaw", "track_state", "mode", "reason", "delay_s"),
    *("home_latitude_deg", "home_longitude_deg"),
)
_INITIAL_STATUS = FollowStatus(0.0, FollowState.DISENGAGED, (), engaged=False, ready=False)


@dataclass(frozen=True, eq=False)
class FrameRecord:
    """The ground truth and the outputs for one camera frame."""

    sample: GroundTruthSample
    status: FollowStatus
    box: TargetBox | None
    # None unless the estimate is valid.
    estimate: TargetEstimate | None


class FlightLog:
    """Collects the published messages of a flight, in scenario time."""

    def __init__(self, simulator: Simulator) -> None:
        self.simulator = simulator
        self.setpoints: list[Setpoint] = []
        self.statuses: list[tuple[float, FollowStatus]] = [(-math.inf, _INITIAL_STATUS)]
        self._boxes: dict[GroundTruthSample | None, TargetBox] = {}
        self._estimates: dict[GroundTruthSample, TargetEstimate] = {}
        # The latency from each frame's exposure to its target estimate.
        self._latencies_s: dict[GroundTruthSample, float] = {}

    def handle_message(self, message: object) -> None:
        if isinstance(message, Setpoint):
            self.setpoints.append(message)
        elif isinstance(message, FollowStatus):
            self.statuses.append((self.simulator.time_s, message))
        elif isinstance(message, TargetBox):
            self._boxes[self.simulator.find_sample(message.stamp_s)] = message
        elif isinstance(message, TargetEstimate) and (sample := self.simulator.find_sample(message.stamp_s)):
            self._latencies_s[sample] = self.simulator.time_s - sample.time_s
            if message.valid:
                self._estimates[sample] = message

    def build_rows(self) -> list[FrameRecord]:
        times_s = [time_s for time_s, _ in self.statuses]
        return [
            FrameRecord(
                sample,
                self.statuses[bisect.bisect(times_s, sample.time_s) - 1][1],
                self._boxes.get(sample),
                self._estimates.get(sample),
            )
            for sample in self.simulator.samples
        ]

    def write_trace(self, file: TextIO) -> None:
        """Write the CSV trace. Positions are in world ENU, whose origin is the takeoff point."""
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(TRACE_COLUMNS)
        home = [f"{angle_deg:.8f}" for angle_deg in self.simulator.site.home_geodetic[:2]]
        for row in self.build_rows():
            sample, vehicle = row.sample, row.sample.vehicle
            estimate = (row.estimate.position_enu - sample.origin_enu)[:2] if row.estimate else (None, None)
            *setpoint, setpoint_z = (None,) * 3 if sample.setpoint_enu is None else sample.setpoint_enu
            truth = (
                sample.time_s,
                vehicle.position.real,
                vehicle.position.imag,
                vehicle.z_m,
                *sample.target_enu,
            )
            cells = [
                *map(_format_cell, (*truth, *estimate, *setpoint)),
                int(sample.view.in_view),
                row.status.state,
            ]
            cells += [
                _format_cell(setpoint_z),
                _format_cell(vehicle.yaw_rad),
                row.box.state if row.box else "",
                sample.mode,
            ]
            writer.writerow([*cells, row.status.reason, _format_cell(self._latencies_s.get(sample)), *home])


def _format_cell(number: float | None) -> str:
    return "" if number is None else f"{number:.3f}"
