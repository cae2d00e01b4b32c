"""Reads another thread's stack. A frame that is kept would keep that thread's tensors alive."""

import sys
from types import CodeType, FrameType

from gpudash.backend.python import garbage_collection


def top_frame(thread_id: int) -> FrameType | None:
    with garbage_collection.paused():  # a collection inside this call can deadlock Python 3.11 (cpython#106883)
        return sys._current_frames().get(thread_id)


def of_thread(thread_id: int) -> list[tuple[CodeType, int]]:
    """Gives each call's code and the offset of its present instruction, outermost first, if the thread is alive."""
    calls, frame = [], top_frame(thread_id)
    while frame:
        calls.append((frame.f_code, max(0, frame.f_lasti)))
        frame = frame.f_back
    return calls[::-1]
