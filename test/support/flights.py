"""Closed-loop flights with synthetic boxes, whose messages are recorded and whose inputs can be altered."""

import math
from dataclasses import replace

import pytest

from uav_follow.geometry.planar import to_planar
from uav_follow.messages.follow import FollowStatus
from uav_follow.messages.vehicle import Setpoint
from uav_follow.sim.closed_loop import ClosedLoopFlight, FlightParameters

AUTOPILOTS = ("px4", "ardupilot")
for_each_autopilot = pytest.mark.parametrize("autopilot", AUTOPILOTS)
# The values of POSITION_TARGET_TYPEMASK that the autopilots must receive, independent of the source's masks.
POSITION_VELOCITY_YAW_MASK, VELOCITY_YAW_MASK = 2496, 2503


class RecordedFlight(ClosedLoopFlight):
    """Records every message. `input_filter` maps each input of the controller to a replacement, or None."""

    def __init__(self, scenario, **values):
        defaults = {"scenario": scenario, "tracker": "synthetic", "fps": 10}
        super().__init__(FlightParameters.from_values(defaults | values))
        self.log = []
        self.restore_inputs()
        self.observers.append(lambda message: self.log.append((self.simulator.time_s, message)))
        handle_message = self.controller.handle_message

        def handle_filtered_message(message, now_s):
            message = self.input_filter(message)
            return [] if message is None else handle_message(message, now_s)

        self.controller.handle_message = handle_filtered_message

    def map_inputs(self, message_types, transform):
        self.input_filter = lambda message: (
            transform(message) if isinstance(message, message_types) else message
        )
        return self

    def replace_inputs(self, message_type, **fields):
        return self.map_inputs(message_type, lambda message: replace(message, **fields))

    def drop_inputs(self, *message_types):
        return self.map_inputs(message_types, lambda message: None)

    def restore_inputs(self):
        return self.drop_inputs()

    def engage(self):
        return self._send_request(self.controller.engage)

    def prepare(self):
        return self._send_request(self.controller.prepare)

    def disengage(self):
        """Disengage, and return the outputs of the step that follows."""
        self.controller.disengage(self.now_s)
        outputs = self.controller.handle_timer(self.now_s)
        self.publish(outputs)
        return outputs

    def get_messages(self, message_type, since_s=0.0, until_s=math.inf):
        return [
            message
            for time_s, message in self.log
            if isinstance(message, message_type) and since_s < time_s <= until_s
        ]

    def get_commanded_speeds_mps(self, since_s=0.0, until_s=math.inf):
        setpoints = self.get_messages(Setpoint, since_s, until_s)
        return [abs(to_planar(setpoint.velocity_enu)) for setpoint in setpoints]

    def get_rejection_code(self, reply):
        """Return the code that the current status gives to the text of a failed `reply`."""
        assert not reply.success
        return {reason.text: reason.code for reason in self.status.reasons}[reply.message]

    @property
    def reported_codes(self):
        """Every reason code that a status has held."""
        return {code for status in self.get_messages(FollowStatus) for code in status.reason_codes}

    @property
    def ground_station_codes(self):
        """The reason codes whose text has reached the ground station."""
        reasons = {reason for status in self.get_messages(FollowStatus) for reason in status.reasons}
        return {reason.code for reason in reasons if reason.text in self.ground_station_text}

    @property
    def ground_station_text(self):
        return " ".join(text.text for text in self.simulator.mavros.status_texts)

    @property
    def status(self):
        return self.get_messages(FollowStatus)[-1]

    @property
    def vehicle(self):
        return self.simulator.vehicle.state

    @property
    def speed_mps(self):
        return abs(self.vehicle.velocity)

    @property
    def target_range_m(self):
        sample = self.simulator.samples[-1]
        return abs(to_planar(sample.target_enu) - sample.vehicle.position)

    def _send_request(self, request):
        reply = request(self.now_s)
        self.publish(self.controller.handle_timer(self.now_s))
        return reply
