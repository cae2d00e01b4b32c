"""Starts a new Python that runs one of gpudash's functions and finds the same modules as this one."""

import os
import sys


def command(module: str, function: str) -> list[str]:
    """The current folder is left off the path, since a module there could have the name of one that is needed."""
    code = f"import sys; sys.path[:] = filter(None, sys.path); from {module} import {function}; {function}()"
    return [sys.executable, "-c", code]


def environment(*left_out: str) -> dict[str, str]:
    """Gives this process's variables without those named. Under `gpudash run`, the child is not published."""
    kept = {name: value for name, value in os.environ.items() if name not in ("GPUDASH_RUN", *left_out)}
    return kept | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}  # gpudash may be run from a checkout
