"""Reads another thread's stack. A frame that is kept would keep that thread's tensors alive."""

import sys
from types import CodeType, FrameType

from gpudash.backend.python import garbage_collection


def top_frame(thread_id: int) -> FrameType | None:
    with garbage_collection.paused():  # a collection inside this call can deadlock Python 3.11 (cpython#106883)
        return sys._current_frames().get(thread_id)


def calls_of(frame: FrameType | None) -> list[tuple[CodeType, int]]:
    """Gives each call's code and the offset of its present instruction, outermost first."""
    calls = []
    while frame:
        calls.append((frame.f_code, frame.f_lasti))
        frame = frame.f_back
    calls.reverse()
    return calls
