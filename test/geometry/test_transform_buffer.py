"""Interpolation and lookup in the transform buffer."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation, Slerp

from uav_follow.geometry.pose import Pose
from uav_follow.geometry.transform_buffer import (
    HISTORY_S,
    TransformBuffer,
    TransformError,
    TransformPendingError,
    interpolate_pose,
)

ANGLES = st.tuples(*[st.floats(-0.7, 0.7)] * 3)


def create_pose(x_m, yaw_deg=0.0):
    return Pose.from_euler((x_m, 0.0, 0.0), yaw_rad=math.radians(yaw_deg))


def create_buffer(*stamps_s):
    buffer = TransformBuffer()
    for stamp_s in stamps_s:
        buffer.set_transform("map", "base", stamp_s, create_pose(stamp_s))
    return buffer


@given(ANGLES, ANGLES, st.floats(0, 1))
@pytest.mark.slow
def test_interpolation_agrees_with_scipy(first, second, fraction):
    before, after = Pose.from_euler(np.zeros(3), *first), Pose.from_euler(np.ones(3), *second)
    expected = Slerp([0, 1], Rotation.from_euler("xyz", [first, second]))(fraction).as_matrix()
    interpolated = interpolate_pose(before, after, fraction)
    np.testing.assert_allclose(interpolated.rotation, expected, atol=2e-5)
    assert interpolated.position == pytest.approx([fraction] * 3)


def test_interpolation_takes_shortest_rotation():
    assert abs(interpolate_pose(create_pose(0, 170), create_pose(0, -170), 0.5).yaw_rad) == pytest.approx(
        math.pi
    )


def test_lookup_chains_static_and_dynamic_transforms_in_both_directions():
    buffer = create_buffer(1.0, 1.2)
    buffer.set_transform("base", "camera", 0.0, create_pose(0.5, 90), static=True)
    buffer.set_transform("map", "mast", 0.0, create_pose(10.0), static=True)
    assert buffer.lookup_transform("map", "camera", 1.05).position == pytest.approx([1.55, 0, 0])
    assert buffer.lookup_transform("camera", "mast", 1.05).position == pytest.approx([0, -8.45, 0])
    assert buffer.is_rigid("base", "camera")
    assert not buffer.is_rigid("map", "camera")


def test_only_future_stamp_raises_pending_error():
    buffer = create_buffer(1.0, 1.2, 3.0)
    with pytest.raises(TransformPendingError):
        buffer.lookup_transform("map", "base", 3.01)
    for child, stamp_s, pattern in [
        ("base", 0.9, "precedes"),
        ("base", 2, "gaps"),
        ("camera", 1, "no transform"),
    ]:
        with pytest.raises(TransformError, match=pattern) as caught:
            buffer.lookup_transform("map", child, stamp_s)
        assert not isinstance(caught.value, TransformPendingError)


def test_old_transforms_expire():
    buffer = create_buffer(*np.arange(0, 2 * HISTORY_S, 0.25))
    assert buffer.lookup_transform("map", "base", HISTORY_S + 1).position[0] == pytest.approx(HISTORY_S + 1)
    with pytest.raises(TransformError):
        buffer.lookup_transform("map", "base", 1.0)


def test_backward_stamp_step_drops_newer_transforms():
    with pytest.raises(TransformPendingError):
        create_buffer(5.0, 5.1, 5.2, 2.0).lookup_transform("map", "base", 5.1)


def test_non_finite_transform_is_dropped():
    buffer = create_buffer(1.0)
    buffer.set_transform("map", "base", 1.1, create_pose(math.nan))
    buffer.set_transform("map", "base", 1.2, create_pose(1.2))
    assert buffer.lookup_transform("map", "base", 1.1).position[0] == pytest.approx(1.1)


@pytest.mark.parametrize("w", [0.0, math.nan, math.inf])
def test_invalid_quaternion_gives_non_finite_pose(w):
    assert not Pose.from_quaternion(np.zeros(3), (w, 0.0, 0.0, 0.0)).is_finite()


def test_frame_cycle_raises_error():
    buffer = TransformBuffer()
    buffer.set_transform("a", "b", 0.0, create_pose(1), static=True)
    buffer.set_transform("b", "a", 0.0, create_pose(1), static=True)
    with pytest.raises(TransformError):
        buffer.lookup_transform("map", "a", 0.0)
