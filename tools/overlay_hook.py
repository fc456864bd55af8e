"""A startup hook of the virtual environment that adds the built messages to its search paths."""

import os
import sys

_overlay = f"{sys.prefix}/overlay"
_additions = {"LD_LIBRARY_PATH": f"{_overlay}/lib", "AMENT_PREFIX_PATH": f"{_overlay}:{sys.prefix}"}

if f"{_overlay}/lib" not in os.environ.get("LD_LIBRARY_PATH", "").split(":"):
    for _name, _addition in _additions.items():
        os.environ[_name] = ":".join(filter(None, (os.environ.get(_name), _addition)))
    # The dynamic loader reads LD_LIBRARY_PATH only at process startup.
    os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
