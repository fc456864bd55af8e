"""Decide whether an autopilot is a simulator, from values that its firmware sets only in a SITL build."""

from collections.abc import Mapping
from typing import NamedTuple

from uav_follow.errors import EnvironmentSetupError

MAV_AUTOPILOT_ARDUPILOTMEGA, MAV_AUTOPILOT_PX4 = 3, 12
# PX4's SITL board has the UUID "SIMULATIONID0000", of which AUTOPILOT_VERSION holds bytes 4 to 11.
PX4_SITL_UID = int.from_bytes(b"ONID" + b"LATI", "little")
# ArduPilot has this parameter only in builds whose sensors are simulated. It is the mask of the outputs that
# such a build drives when it runs on a flight controller.
ARDUPILOT_OUTPUT_MASK = "SIM_OH_MASK"


class VehicleIdentity(NamedTuple):
    """Fields of mavros_msgs/VehicleInfo, from HEARTBEAT and AUTOPILOT_VERSION."""

    sysid: int
    autopilot: int
    flight_sw_version: int = 0
    board_version: int = 0
    vendor_id: int = 0
    product_id: int = 0
    uid: int = 0

    @property
    def version(self) -> str:
        return ".".join(map(str, self.flight_sw_version.to_bytes(4, "big")[:3]))


def identify_simulator(identity: VehicleIdentity, parameters: Mapping[str, float]) -> str | None:
    """Return "px4" or "ardupilot", or None while `parameters` lacks the evidence. Raise for anything else."""
    if identity.vendor_id or identity.product_id:
        raise create_not_simulator_error(
            f"it has the USB id {identity.vendor_id:04x}:{identity.product_id:04x}"
        )
    if identity.autopilot == MAV_AUTOPILOT_PX4:
        # Each further SITL instance adds one.
        if identity.uid != PX4_SITL_UID + identity.sysid - 1:
            raise create_not_simulator_error(f"its uid {identity.uid:016x} is not that of PX4's SITL board")
        return "px4"
    if identity.autopilot != MAV_AUTOPILOT_ARDUPILOTMEGA:
        raise create_not_simulator_error(
            f"its MAV_AUTOPILOT is {identity.autopilot}; expected PX4 or ArduPilot"
        )
    if identity.board_version:
        raise create_not_simulator_error(f"it has the board id {identity.board_version >> 16}")
    if output_mask := parameters.get(ARDUPILOT_OUTPUT_MASK):
        raise create_not_simulator_error(f"{ARDUPILOT_OUTPUT_MASK}={output_mask:g} drives real outputs")
    return "ardupilot" if ARDUPILOT_OUTPUT_MASK in parameters else None


def create_not_simulator_error(cause: str) -> EnvironmentSetupError:
    """Return the error that aborts the suite before any command is sent."""
    return EnvironmentSetupError(
        f"commands are disabled: the vehicle is not identified as a simulator: {cause}"
    )
