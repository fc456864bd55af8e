"""Garbage collector settings that shorten the startup and the exit of a process."""

import contextlib
import gc
import importlib
from collections.abc import Iterator
from types import ModuleType


@contextlib.contextmanager
def exempt_from_gc() -> Iterator[None]:
    """Suspend the cyclic garbage collector, then exclude all existing objects from later collections.

    Imports create almost no garbage, yet collections take a third of their time.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def import_entry_point(module_name: str) -> ModuleType:
    """Import a module with `exempt_from_gc`. Call it only at the start of a process."""
    with exempt_from_gc():
        return importlib.import_module(module_name)
