"""Asks the driver whether streams have work queued.

It goes around torch because it needs relaxed capture mode and the capture status of any stream.
"""

import ctypes
import functools
import os
import threading
from collections.abc import Collection, Iterable

_SUCCESS = 0
_NOT_READY = 600
_CAPTURE_ERRORS = range(900, 909)
_RELAXED_CAPTURE_MODE = 2

_thread = threading.local()


class DriverError(Exception):
    """A driver call failed. Its text becomes the reason for a missing value."""


@functools.cache
def _driver() -> ctypes.PyDLL:
    # PyDLL keeps the GIL, as torch's Stream.query does: winning it back can take 5 ms, for each of many queries.
    driver = ctypes.PyDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    driver.cuStreamQuery.argtypes = [ctypes.c_void_p]
    driver.cuStreamIsCapturing.argtypes = [ctypes.c_void_p, ctypes.c_void_p]
    return driver


def _check(status: int) -> None:
    if status != _SUCCESS:
        text = ctypes.c_char_p()
        _driver().cuGetErrorString(status, ctypes.byref(text))
        raise DriverError(f"CUDA error {status}: {(text.value or b'').decode(errors='replace')}")


class StreamProbe:
    """For a device that already has a context, and only on our own thread, whose current device it changes."""

    def __init__(self, index: int) -> None:
        driver, device = _driver(), ctypes.c_int()
        self._context = ctypes.c_void_p()
        _check(driver.cuDeviceGet(ctypes.byref(device), index))
        _check(driver.cuDevicePrimaryCtxRetain(ctypes.byref(self._context), device))
        _check(driver.cuDevicePrimaryCtxRelease_v2(device))  # torch's own reference keeps it alive
        self._capture_status = ctypes.c_int()

    def _enter_context(self) -> None:
        previous = getattr(_thread, "context", None)
        if previous is not self._context:
            _check(_driver().cuCtxSetCurrent(self._context))
            _thread.context = self._context
        if previous is None:
            # In the default mode, a query of any stream ruins a capture on any other.
            _check(_driver().cuThreadExchangeStreamCaptureMode(ctypes.byref(ctypes.c_int(_RELAXED_CAPTURE_MODE))))

    def any_is_capturing(self, handles: Collection[int]) -> bool:
        return len(self.poll(handles)) < len(handles)

    def poll(self, handles: Iterable[int]) -> dict[int, bool]:
        """Whether each stream is busy. One that is being captured is left out."""
        self._enter_context()
        driver, capturing = _driver(), self._capture_status
        is_capturing, query, capturing_at = (
            driver.cuStreamIsCapturing,
            driver.cuStreamQuery,
            ctypes.addressof(capturing),
        )
        busy = {}
        for handle in handles:
            status = is_capturing(handle, capturing_at)
            if status in _CAPTURE_ERRORS or (status == _SUCCESS and capturing.value):
                continue
            status = status or query(handle)
            if status not in (_SUCCESS, _NOT_READY):
                _check(status)
            busy[handle] = status == _NOT_READY
        return busy
