"""Asks the driver whether streams have work queued.

It goes around torch because it needs relaxed capture mode and the capture status of any stream.
"""

import ctypes
import threading
from collections.abc import Collection, Iterable

from gpudash.backend.driver import RELAXED_CAPTURE_MODE, SUCCESS, check, library

_NOT_READY = 600
_CAPTURE_ERRORS = range(900, 909)

_thread = threading.local()


class StreamProbe:
    """For a device that already has a context, and only on our own thread, whose current device it changes."""

    def __init__(self, index: int) -> None:
        driver, device = library(), ctypes.c_int()
        self._context = ctypes.c_void_p()
        check(driver.cuDeviceGet(ctypes.byref(device), index))
        check(driver.cuDevicePrimaryCtxRetain(ctypes.byref(self._context), device))
        check(driver.cuDevicePrimaryCtxRelease_v2(device))  # torch's own reference keeps it alive
        self._capture_status = ctypes.c_int()

    def _enter_context(self) -> None:
        previous = getattr(_thread, "context", None)
        if previous is not self._context:
            check(library().cuCtxSetCurrent(self._context))
            _thread.context = self._context
        if previous is None:
            check(library().cuThreadExchangeStreamCaptureMode(ctypes.byref(ctypes.c_int(RELAXED_CAPTURE_MODE))))

    def any_is_capturing(self, handles: Collection[int]) -> bool:
        return len(self.poll(handles)) < len(handles)

    def poll(self, handles: Iterable[int]) -> dict[int, bool]:
        """Whether each stream is busy. One that is being captured is left out."""
        self._enter_context()
        driver, capturing = library(), self._capture_status
        is_capturing, query, capturing_at = (
            driver.cuStreamIsCapturing,
            driver.cuStreamQuery,
            ctypes.addressof(capturing),
        )
        busy = {}
        for handle in handles:
            status = is_capturing(handle, capturing_at)
            if status in _CAPTURE_ERRORS or (status == SUCCESS and capturing.value):
                continue
            status = status or query(handle)
            if status not in (SUCCESS, _NOT_READY):
                check(status)
            busy[handle] = status == _NOT_READY
        return busy
