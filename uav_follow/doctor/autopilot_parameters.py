"""Check each autopilot parameter that the controller's limits and guards rely on."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from uav_follow.control.autopilot_monitor import PX4, AutopilotProfile
from uav_follow.control.parameters import ControllerParameters
from uav_follow.control.safety_limiter import AUTOPILOT_BRAKING_RATIO
from uav_follow.doctor.finding import Finding, create_failure, create_pass, create_warning
from uav_follow.messages.vehicle import STICK_CHANNEL_COUNT

RANGEFINDER_PARAMETERS = ("SYS_HAS_NUM_DIST", "RNGFND1_TYPE", "RNGFND1_ORIENT")
_ORIENTATION_DOWN = 25
_STICK_AXES = ("ROLL", "PITCH", "THROTTLE", "YAW")


class Rule(NamedTuple):
    """A requirement on one autopilot parameter. A violation fails if `is_essential`, and otherwise warns."""

    name: str
    is_valid: Callable[[float], bool]
    consequence: str
    expected: str
    is_essential: bool = False
    # Some firmware versions and configurations lack the parameter.
    is_optional: bool = False


def create_rules(profile: AutopilotProfile, limits: ControllerParameters) -> list[Rule]:
    """Return all rules except those for the setpoint timeout, which the controller checks itself."""
    prefix = "RC_MAP_" if profile is PX4 else "RCMAP_"
    stick_rules = [
        Rule(
            prefix + axis,
            lambda value: 1 <= value <= STICK_CHANNEL_COUNT,
            "that stick cannot disengage",
            "a channel from 1 to 4",
            is_essential=True,
        )
        for axis in _STICK_AXES
    ]
    return [*stick_rules, *(_create_px4_rules(limits) if profile is PX4 else _create_ardupilot_rules(limits))]


def check_parameters(rules: list[Rule], values: Mapping[str, float]) -> Iterator[Finding]:
    valid_count = 0
    for rule in rules:
        value, report = values.get(rule.name), create_failure if rule.is_essential else create_warning
        if value is None:
            if not rule.is_optional:
                yield report(
                    "parameter",
                    f"{rule.name} has not been read",
                    "MAVROS needs up to a minute to download the parameters",
                )
        elif rule.is_valid(value):
            valid_count += 1
        else:
            yield report(
                "parameter", f"{rule.name} is {value:g}: {rule.consequence}", f"set it to {rule.expected}"
            )
    if valid_count:
        yield create_pass("parameter", f"{valid_count} of the autopilot's other parameters are as expected")


def has_rangefinder(values: Mapping[str, float]) -> bool:
    """Return whether the autopilot is configured for a downward-facing rangefinder."""
    is_down = values.get("RNGFND1_ORIENT") == _ORIENTATION_DOWN
    return bool(values.get("SYS_HAS_NUM_DIST") or (values.get("RNGFND1_TYPE") and is_down))


def _create_px4_rules(limits: ControllerParameters) -> list[Rule]:
    return [
        Rule("MAV_FWDEXTSP", bool, "every setpoint is ignored", "1", is_essential=True),
        _create_braking_rule("MPC_ACC_HOR", limits.max_acceleration_mps2),
        Rule(
            "COM_RC_OVERRIDE",
            lambda value: int(value) & 3 == 3,
            "a stick takes over only after a delay",
            "3",
            is_optional=True,
        ),
        *(
            Rule(
                f"MAV_{index}_FORWARD",
                bool,
                "status texts and a gimbal's attitude do not cross that link",
                "1",
                is_optional=True,
            )
            for index in (0, 1)
        ),
        _create_geofence_rule("GF_MAX_HOR_DIST", limits.fence_radius_m),
        _create_geofence_rule("GF_MAX_VER_DIST", limits.ceiling_m),
        Rule(
            "GF_ACTION",
            lambda value: value in (2, 3),
            "a geofence breach does not stop the vehicle safely",
            "2 or 3",
        ),
        Rule("COM_LOW_BAT_ACT", bool, "the vehicle hovers until its battery is empty", "3"),
    ]


def _create_ardupilot_rules(limits: ControllerParameters) -> list[Rule]:
    braking_mps2 = AUTOPILOT_BRAKING_RATIO * limits.max_acceleration_mps2
    return [
        Rule(
            "GUID_OPTIONS",
            lambda value: not int(value) & 0b110000,
            "a hovering vehicle drifts",
            "a value with bits 4 and 5 clear",
            is_essential=True,
        ),
        # ArduCopter 4.7 renamed these, and changed the acceleration from cm/s^2 to m/s^2.
        _create_braking_rule("WP_ACC", braking_mps2)._replace(is_optional=True),
        _create_braking_rule("WPNAV_ACCEL", 100 * braking_mps2)._replace(is_optional=True),
        *(
            _create_braking_rule(name, 5.0)._replace(is_optional=True)
            for name in ("PSC_NE_JERK", "PSC_JERK_XY")
        ),
        Rule("FENCE_ENABLE", bool, "the autopilot has no geofence of its own", "1"),
        _create_geofence_rule("FENCE_RADIUS", limits.fence_radius_m),
        _create_geofence_rule("FENCE_ALT_MAX", limits.ceiling_m),
        Rule(
            "FENCE_TYPE",
            lambda value: int(value) & 3 == 3,
            "the circle or the height is not enforced",
            "3 or 7",
        ),
        Rule("FENCE_ACTION", bool, "a geofence breach is only reported", "1"),
        Rule("BATT_FS_LOW_ACT", bool, "the vehicle hovers until its battery is empty", "2"),
    ]


def _create_braking_rule(name: str, min_value: float) -> Rule:
    consequence = "the vehicle brakes more slowly than the limits assume"
    return Rule(
        name, lambda value: value >= min_value, consequence, f"at least {min_value:g}", is_essential=True
    )


def _create_geofence_rule(name: str, limit_m: float) -> Rule:
    consequence = "the autopilot's geofence is off, or inside the controller's"
    return Rule(name, lambda value: value >= limit_m, consequence, f"a little over {limit_m:g}")
