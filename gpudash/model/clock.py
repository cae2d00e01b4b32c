"""The clock behind every schedule and timeout. Call it as `clock.now()`, so that a test can replace it.

The functions of `time` are bound on import, so a script that mocks them does not reach our threads.
"""

import threading
import time

now = time.monotonic
sleep = time.sleep


def sleep_until(moment: float, stop: threading.Lock) -> bool:
    """Returns `False` as soon as `stop` is released. A lock is cheaper to wait on than an event."""
    if is_stopped := stop.acquire(timeout=max(0.0, moment - now())):
        stop.release()
    return not is_stopped
