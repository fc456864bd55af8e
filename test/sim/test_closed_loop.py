"""The closed loop's route check, and the hover fraction that the simulator and the flight report share."""

import math

import pytest

from uav_follow.geolocation.stage import Geolocator
from uav_follow.sim.closed_loop import ClosedLoopFlight, FlightParameters
from uav_follow.sim.flight_metrics import compute_hover_fraction


class UnroutedMessage:
    pass


def test_a_stage_output_without_a_receiver_is_an_error_at_startup(monkeypatch):
    monkeypatch.setattr(Geolocator, "OUTPUTS", (*Geolocator.OUTPUTS, UnroutedMessage))
    with pytest.raises(TypeError, match="UnroutedMessage"):
        ClosedLoopFlight(FlightParameters.from_values({"tracker": "synthetic"}))


def test_every_published_message_type_is_declared_as_an_output():
    values = {"tracker": "synthetic", "duration_s": 2, "mount": "gimbal", "rangefinder": True}
    flight, published_types = ClosedLoopFlight(FlightParameters.from_values(values)), set()
    flight.observers.append(lambda message: published_types.add(type(message)))
    flight.run()
    stages = flight.simulator, flight.tracker, flight.geolocator, flight.controller
    assert published_types <= {output for stage in stages for output in stage.OUTPUTS}


def test_the_hover_fraction_is_clamped_at_zero_and_undefined_without_following():
    assert compute_hover_fraction(following_s=8.0, moving_s=2.0) == 0.75
    assert compute_hover_fraction(following_s=8.0, moving_s=8.1) == 0
    assert math.isnan(compute_hover_fraction(following_s=0.0, moving_s=0.0))
