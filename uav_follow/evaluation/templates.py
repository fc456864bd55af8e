"""Loading the reports' Jinja templates, with HTML autoescaping."""

from collections.abc import Callable, Mapping
from typing import Any

from uav_follow.errors import EnvironmentSetupError


def load_template(name: str, **registries: Mapping[str, Callable[..., object]]) -> Any:
    """Load the template at `name`, relative to the uav_follow package.

    The keyword arguments `filters` and `tests` extend the Jinja registries of the same names.
    """
    try:
        import jinja2
    except ImportError as error:
        raise EnvironmentSetupError("the report needs Jinja2: pip install jinja2") from error
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("uav_follow", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    for registry, functions in registries.items():
        getattr(environment, registry).update(functions)
    return environment.get_template(name)
