"""The console's parameters."""

import ipaddress
import os
from dataclasses import dataclass
from pathlib import Path

from uav_follow.errors import ParameterError
from uav_follow.geometry.geotiff import open_geotiff
from uav_follow.parameters import Parameters, parameter


@dataclass(frozen=True)
class ConsoleParameters(Parameters):
    console_address: str = parameter(
        "127.0.0.1",
        "The IP address to listen on; 0.0.0.0 is all interfaces. A non-loopback address requires the token.",
    )
    console_port: int = parameter(
        8780,
        "The TCP port. If it is in use, the next free port is used. 0 selects any free port.",
        limits=(0, 65535),
    )
    console_token_file: str = parameter(
        "", "The access token's file, created on first use. Empty selects ~/.config/uav_follow/console_token."
    )

    base_map: str = parameter("", "The path of a GeoTIFF, such as an orthophoto, to show under the map.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.console_address == "localhost":
            object.__setattr__(self, "console_address", "127.0.0.1")
        try:
            ipaddress.ip_address(self.console_address)
        except ValueError:
            raise ParameterError(
                f"parameter 'console_address' must be an IP address, not '{self.console_address}'"
            ) from None
        if self.base_map:
            with open_geotiff(self.base_map, "the base map"):
                pass

    @property
    def token_file(self) -> Path:
        config_directory = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
        return Path(self.console_token_file or f"{config_directory}/uav_follow/console_token").expanduser()

    @property
    def is_token_required(self) -> bool:
        return not ipaddress.ip_address(self.console_address).is_loopback


def get_position_file_prefix(vehicle_name: str) -> Path:
    """Return the path, without a suffix, under which a vehicle's last positions are stored."""
    state_directory = os.environ.get("XDG_STATE_HOME") or "~/.local/state"
    return Path(state_directory, "uav_follow", "last_positions", vehicle_name.replace("/", ".")).expanduser()
