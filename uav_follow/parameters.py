"""Declare, convert and validate parameters.

A set of parameters is a frozen dataclass that derives from `Parameters`. The ROS declarations, the command
line and the reference page are all generated from its fields.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, TypeVar

from uav_follow.errors import ParameterError, create_unknown_name_error

ScalarValue = bool | int | float | str
ValueT = TypeVar("ValueT", bool, int, float, str)
ParametersT = TypeVar("ParametersT", bound="Parameters")

_TYPE_NAMES = {bool: "true or false", int: "an integer", float: "a number", str: "a string"}
_BOOLEANS = {"true": True, "false": False}


@dataclasses.dataclass(frozen=True)
class ParameterSpec:
    """The specification of one parameter. Its type is that of its default."""

    default: ScalarValue
    description: str
    unit: str
    limits: tuple[float, float] | None
    choices: tuple[str, ...]

    @property
    def constraint_text(self) -> str:
        """The choices, or the range with its unit, as text."""
        if self.choices:
            return f"one of {', '.join(self.choices)}"
        interval = f"from {self.limits[0]:g} to {self.limits[1]:g}" if self.limits else ""
        return f"{interval} {self.unit}".strip()

    def validate_value(self, name: str, raw_value: object) -> ScalarValue:
        """Return `raw_value` as this parameter's type, parsing a string, or raise ParameterError."""
        value = self._convert_value(raw_value)
        if value is None:
            raise ParameterError(
                f"parameter '{name}' must be {_TYPE_NAMES[type(self.default)]}, not {raw_value!r}"
            )
        is_listed = not self.choices or value in self.choices
        if not is_listed or (self.limits and not self.limits[0] <= float(value) <= self.limits[1]):
            raise ParameterError(f"parameter '{name}' must be {self.constraint_text}, not {raw_value!r}")
        return value

    def _convert_value(self, raw_value: object) -> ScalarValue | None:
        if not isinstance(raw_value, bool | int | float | str):
            return None
        if isinstance(self.default, bool):
            return _BOOLEANS.get(str(raw_value).lower())
        if isinstance(raw_value, bool):
            return None
        if isinstance(self.default, str):
            return str(raw_value)
        try:
            number = float(raw_value)
        except (ValueError, OverflowError):
            return None
        if isinstance(self.default, int):
            return int(number) if number.is_integer() else None
        return number if math.isfinite(number) else None


def parameter(
    default: ValueT,
    description: str,
    *,
    unit: str = "",
    limits: tuple[float, float] | None = None,
    choices: tuple[str, ...] = (),
) -> ValueT:
    """Declare a dataclass field. `description` covers the parameter and the effect of a bad value."""
    spec = ParameterSpec(default, description, unit, limits, choices)
    return dataclasses.field(default=default, metadata={"spec": spec})


@dataclasses.dataclass(frozen=True)
class Parameters:
    """A validated set of parameters. Extend `__post_init__` for constraints between fields."""

    def __post_init__(self) -> None:
        for name, spec in self.get_specs().items():
            object.__setattr__(self, name, spec.validate_value(name, getattr(self, name)))

    @classmethod
    def get_specs(cls) -> dict[str, ParameterSpec]:
        """Return each parameter's specification by name."""
        return {field.name: field.metadata["spec"] for field in dataclasses.fields(cls)}

    @classmethod
    def from_values(cls: type[ParametersT], values: Mapping[str, Any]) -> ParametersT:
        """Return the defaults overridden by `values`. An unknown name raises ParameterError."""
        for name in values.keys() - cls.get_specs().keys():
            raise create_unknown_name_error("parameter", name, cls.get_specs())
        return cls(**values)
