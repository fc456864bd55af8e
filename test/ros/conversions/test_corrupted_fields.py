"""Closed-loop flights in which random fields of the stages' input messages are corrupted."""

import array
import math
import random

import numpy as np
import pytest
from rclpy.serialization import deserialize_message, serialize_message

from uav_follow.errors import InputError
from uav_follow.messages.vehicle import Setpoint
from uav_follow.ros.conversions import topics
from uav_follow.ros.mavros import topics as mavros
from uav_follow.sim.closed_loop import ClosedLoopFlight, FlightParameters

pytestmark = pytest.mark.slow

TOPICS = {
    topic.message_type: topic
    for module in (topics, mavros)
    for topic in vars(module).values()
    if isinstance(topic, topics.Topic) and topic not in (topics.TF, topics.TF_STATIC, topics.IMAGE)
}
EXTREME_FLOATS = (math.nan, math.inf, -math.inf, 0.0, -1.0, 1e-30, 1e9, -1e30, 1e300)


def iterate_scalar_fields(message):
    for name in message.get_fields_and_field_types():
        value = getattr(message, name)
        yield from (
            iterate_scalar_fields(value)
            if hasattr(value, "get_fields_and_field_types")
            else [(message, name)]
        )


def corrupt_random_field(message, rng):
    owner, name = rng.choice(list(iterate_scalar_fields(message)))
    value = getattr(owner, name)
    if isinstance(value, np.ndarray | array.array):
        if len(value):
            is_integer = np.asarray(value).dtype.kind in "iu"
            value[rng.randrange(len(value))] = rng.choice((0, 65535) if is_integer else EXTREME_FLOATS)
    elif isinstance(value, float):
        is_float32 = owner.get_fields_and_field_types()[name] == "float"
        setattr(owner, name, rng.choice(EXTREME_FLOATS[: -1 if is_float32 else None]))
    elif isinstance(value, str):
        setattr(owner, name, rng.choice(("", "nonsense", "é" * 300)))
    elif isinstance(value, bool):
        setattr(owner, name, not value)
    elif isinstance(value, int):
        setattr(owner, name, rng.choice((0, 1, 127, max(value - 100, 0))))


def inject_corruption(stage, rng, corruption_probability, corrupted_topics):
    handle_message = stage.handle_message

    def handle_corrupted_message(message, now_s):
        topic = TOPICS.get(type(message))
        if topic and now_s > 1006 and rng.random() < corruption_probability:
            ros = deserialize_message(serialize_message(topic.to_ros(message, "")), topic.ros_type)
            corrupt_random_field(ros, rng)
            try:
                outputs = handle_message(topic.from_ros(ros), now_s)
            except InputError:
                return []
            for output in outputs:
                if type(output) in TOPICS:
                    serialize_message(TOPICS[type(output)].to_ros(output, ""))
            corrupted_topics.append(topic.name)
            return outputs
        return handle_message(message, now_s)

    stage.handle_message = handle_corrupted_message


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("seed", range(2, 8))
def test_corrupted_field_causes_no_exception_and_no_invalid_setpoint(seed):
    rng, corrupted_topics, setpoints = random.Random(seed), [], []
    aircraft = {"autopilot": ("px4", "ardupilot")[seed % 2], "mount": ("stabilised", "gimbal")[seed // 2 % 2]}
    flight = ClosedLoopFlight(
        FlightParameters.from_values({"tracker": "synthetic", "policy": "always", "seed": seed, **aircraft})
    )
    for stage in (flight.geolocator, flight.controller):
        inject_corruption(stage, rng, (0.03, 0.3)[seed // 4 % 2], corrupted_topics)
    flight.observers.append(lambda message: isinstance(message, Setpoint) and setpoints.append(message))
    flight.run(until_s=16)
    assert len(corrupted_topics) > 15
    assert setpoints
    for setpoint in setpoints:
        assert np.isfinite([*setpoint.position_enu, *setpoint.velocity_enu, setpoint.yaw_rad]).all()
        assert np.linalg.norm(setpoint.velocity_enu[:2]) <= flight.parameters.controller.max_speed_mps + 1e-6
