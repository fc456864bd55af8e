"""Print docs/reference/parameters.md, generated from the parameter specifications."""

from uav_follow.control.parameters import LIVE_PARAMETERS
from uav_follow.parameters import ParameterSpec
from uav_follow.ros.bringup import registry
from uav_follow.ros.bringup.node_parameters import GraphArguments

INTRODUCTION = f"""\
# Parameters

`make reference` generates this page from the source. Do not edit it.

Pass a parameter as `NAME:=VALUE` to `ros2 launch` or `uav-follow run`, and it applies to every node that
declares it. Or put it in a `params_file`, as in [config/](../../config). An argument overrides the file, and
a node's section overrides `/**`. An unknown name or an out-of-range value is an error at startup.

Parameters are read at startup. Only these parameters of the controller can change at run time, from the
console or through ROS's parameter services: {", ".join(f"`{name}`" for name in LIVE_PARAMETERS)}.
`min_distance_m` cannot go below its initial value.

The mode changes some defaults. `replay` and `gazebo` use simulated time. `replay` assumes a stabilized camera
with a field of view of 70 degrees. `sim` and `gazebo` pass their mount to the geolocator, and `sim` runs at
30 frames per second.

The standard `qos_overrides.TOPIC.publisher` and `.subscription` parameters change a topic's reliability,
history and depth.
"""


def format_table(specs: dict[str, ParameterSpec]) -> list[str]:
    """Return the lines of a Markdown table with one row per parameter."""
    rows = ["| Name | Default | Allowed values | Description |", "|---|---|---|---|"]
    for name, spec in specs.items():
        default_text = str(spec.default).lower() if isinstance(spec.default, bool) else str(spec.default)
        cells = (f"`{name}`", default_text and f"`{default_text}`", spec.constraint_text, spec.description)
        rows.append("| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |")
    return rows


def format_reference() -> str:
    """Return the page. A shared parameter is described under the first node that declares it."""
    lines = [INTRODUCTION, "## All launch files", "", *format_table(GraphArguments.get_specs())]
    first_owners: dict[tuple[str, ParameterSpec], str] = {}
    for node in registry.NODES:
        specs = registry.get_parameter_specs(node)
        owners = {name: first_owners.setdefault((name, spec), node) for name, spec in specs.items()}
        lines += ["", f"## `{node}`"]
        if own_specs := {name: spec for name, spec in specs.items() if owners[name] == node}:
            lines += ["", *format_table(own_specs)]
        for owner in dict.fromkeys(owner for owner in owners.values() if owner != node):
            names = ", ".join(f"`{name}`" for name in owners if owners[name] == owner)
            lines += ["", f"Shared with [`{owner}`](#{owner}): {names}."]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(format_reference(), end="")
