"""Parameter values are converted to their declared type and validated."""

from dataclasses import dataclass

import pytest
from hypothesis import given
from hypothesis import strategies as st

from uav_follow.errors import ParameterError, create_unknown_name_error
from uav_follow.parameters import Parameters, parameter


@dataclass(frozen=True)
class ExampleParameters(Parameters):
    speed_mps: float = parameter(1.0, "", unit="m/s", limits=(0.0, 10.0))
    count: int = parameter(3, "")
    enabled: bool = parameter(True, "")
    variant: str = parameter("one", "", choices=("one", "two"))


def test_a_string_is_converted_to_the_declared_type():
    example = ExampleParameters.from_values(
        {"speed_mps": "2", "count": "4.0", "enabled": "False", "variant": "two"}
    )
    assert example == ExampleParameters(2.0, 4, False, "two")
    assert (type(example.speed_mps), type(example.count)) == (float, int)


@pytest.mark.parametrize(
    ("values", "expected_text"),
    [
        ({"speed": 1}, "unknown parameter 'speed'; the nearest is 'speed_mps'"),
        ({"speed_mps": 11}, "'speed_mps' must be from 0 to 10 m/s, not 11"),
        ({"speed_mps": "nan"}, "must be a number"),
        ({"speed_mps": "1,5"}, "must be a number, not '1,5'"),
        ({"speed_mps": True}, "must be a number"),
        ({"count": 2.5}, "must be an integer"),
        ({"enabled": "maybe"}, "must be true or false"),
        ({"variant": "three"}, "must be one of one, two"),
        ({"variant": ["one"]}, "must be a string"),
    ],
)
def test_a_bad_value_is_rejected_with_the_parameter_name(values, expected_text):
    with pytest.raises(ParameterError, match=expected_text):
        ExampleParameters.from_values(values)


@pytest.mark.slow
@given(st.one_of(st.floats(), st.integers(), st.text(), st.none()))
def test_no_value_outside_the_limits_is_accepted(value):
    try:
        example = ExampleParameters(speed_mps=value)
    except ParameterError:
        return
    assert 0 <= example.speed_mps <= 10


def test_unknown_name_error_suggests_only_a_similar_name():
    error = create_unknown_name_error("parameter", "calibration_file", ["duration_s", "seed"])
    assert "nearest" not in str(error) and "duration_s, seed" in str(error)
