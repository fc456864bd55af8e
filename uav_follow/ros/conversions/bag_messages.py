"""Conversion between the installed ROS message types and the definitions stored in a bag."""

import functools
import importlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from ament_index_python import get_package_share_directory
from rclpy.serialization import deserialize_message

from uav_follow.errors import InputFileError
from uav_follow.sources.bags.reader import BagRecord
from uav_follow.sources.bags.type_store import create_type_store


@functools.cache
def import_message_class(type_name: str) -> Any:
    """Return the installed class of a type such as `std_msgs/msg/Header`."""
    package, _, name = type_name.split("/")
    return getattr(importlib.import_module(f"{package}.msg"), name)


def load_installed_types(type_names: Iterable[str]) -> Any:
    """Return a rosbags type store of these types and their nested types, from the installed .msg files."""
    from rosbags.typesys import get_types_from_msg

    definitions: dict[str, Any] = {}
    required_names = set(type_names)
    while missing_names := required_names - definitions.keys():
        for type_name in missing_names:
            package, _, name = type_name.split("/")
            path = Path(get_package_share_directory(package), "msg", f"{name}.msg")
            definitions |= get_types_from_msg(path.read_text(encoding="utf-8"), type_name)
            required_names |= {
                nested_type
                for slot in import_message_class(type_name).SLOT_TYPES
                if (nested_type := _get_nested_type(slot))
            }
    return create_type_store(definitions)


def to_installed_message(record: BagRecord) -> Any:
    """Convert to the installed type. Fields are matched by name; one that the bag lacks keeps its default."""
    message_class = import_message_class(record.type_name)
    try:
        return (
            _copy_fields(message_class, record.message)
            if record.type_store
            else deserialize_message(record.data, message_class)
        )
    except (AssertionError, TypeError, RuntimeError) as error:
        raise InputFileError(
            f"the bag's {record.role} is incompatible with the installed {record.type_name}"
        ) from error


def _copy_fields(message_class: Any, recorded: Any) -> Any:
    fields = {}
    for name, slot in zip(message_class.get_fields_and_field_types(), message_class.SLOT_TYPES, strict=True):
        if not hasattr(recorded, name):
            continue
        value = getattr(recorded, name)
        if nested_type := _get_nested_type(slot):
            copy_nested = functools.partial(_copy_fields, import_message_class(nested_type))
            value = list(map(copy_nested, value)) if isinstance(value, list) else copy_nested(value)
        fields[name] = value.tolist() if isinstance(value, np.ndarray) else value
    return message_class(**fields)


def _get_nested_type(slot: Any) -> str | None:
    """Return the message type of a field or of its elements, or None for a primitive type."""
    element = getattr(slot, "value_type", slot)
    return "/".join(element.namespaced_name()) if hasattr(element, "namespaces") else None
