"""Reads another thread's stack without keeping any of its frames, which would keep its tensors alive."""

import sys
from types import CodeType

from gpudash.backend.python import garbage_collection


def of_thread(thread_id: int) -> list[tuple[CodeType, int]]:
    """Gives each call's code and the offset of its present instruction, outermost first, if the thread is alive."""
    with garbage_collection.paused():  # a collection inside this call can deadlock Python 3.11 (cpython#106883)
        frame = sys._current_frames().get(thread_id)
    calls = []
    while frame:
        calls.append((frame.f_code, max(0, frame.f_lasti)))
        frame = frame.f_back
    return calls[::-1]
