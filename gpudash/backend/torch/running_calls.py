"""Looks into the calls of torch that another thread is in, for what their names alone do not tell.

It reads the variables only of two short functions of torch's, which hold nothing that their callers do not.
"""

from types import FrameType
from typing import Any

from gpudash.backend.python import inside

_LOOKED_INTO = {"_get_data": "dataloader.py", "_wrapped_call_impl": "module.py"}


def look_into(frame: FrameType | None) -> tuple[bool, bool]:
    """Gives whether the thread waits for workers that have just been started, and whether its model is in eval mode."""
    outermost = None
    while frame:
        code = frame.f_code
        if code.co_name in _LOOKED_INTO and code.co_filename.endswith(_LOOKED_INTO[code.co_name]):
            outermost = frame
        frame = frame.f_back
    state: dict[str, Any] = inside.instance_dict(outermost.f_locals.get("self")) if outermost else {}
    return state.get("_num_yielded") == 0 and not state.get("_persistent_workers"), state.get("training") is False
