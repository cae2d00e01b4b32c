"""Asks the driver whether streams have work queued.

It goes around torch because it needs relaxed capture mode and the capture status of any stream.
"""

import ctypes
import threading
from collections.abc import Iterable

from gpudash.backend.drivers.interface import StreamProbe
from gpudash.backend.drivers.nvidia.cuda_driver import RELAXED_CAPTURE_MODE, check, current_context, library

_NOT_READY = 600
_CAPTURE_ERRORS = range(900, 909)

_thread = threading.local()


class _CudaStreamProbe:
    """Queries the streams of one GPU, which must have a context. It changes the calling thread's current device."""

    def __init__(self, index: int) -> None:
        driver, device = library(), ctypes.c_int()
        self._context = ctypes.c_void_p()
        check(driver.cuDeviceGet(ctypes.byref(device), index))
        check(driver.cuDevicePrimaryCtxRetain(ctypes.byref(self._context), device))
        check(driver.cuDevicePrimaryCtxRelease_v2(device))  # torch's own reference keeps it alive
        self._capture_status = ctypes.c_int()

    def _enter_context(self) -> None:
        """Makes our context current. It looks each time, since torch's calls on this thread can change that."""
        if current_context() != self._context.value:
            check(library().cuCtxSetCurrent(self._context))
        if not getattr(_thread, "is_relaxed", False):
            check(library().cuThreadExchangeStreamCaptureMode(ctypes.byref(ctypes.c_int(RELAXED_CAPTURE_MODE))))
            _thread.is_relaxed = True

    def any_is_capturing(self, handles: Iterable[int]) -> bool:
        self._enter_context()
        return any(map(self._is_capturing, handles))

    def poll(self, handles: Iterable[int]) -> dict[int, bool]:
        """Whether each stream is busy. One that is being captured is left out."""
        self._enter_context()
        busy = {}
        for handle in handles:
            # A capture that began just now gives an error, which unlike CUDA's other errors does not last.
            if not self._is_capturing(handle) and (status := library().cuStreamQuery(handle)) not in _CAPTURE_ERRORS:
                if status != _NOT_READY:
                    check(status)
                busy[handle] = status == _NOT_READY
        return busy

    def _is_capturing(self, handle: int) -> bool:
        status = library().cuStreamIsCapturing(handle, ctypes.addressof(self._capture_status))
        if status in _CAPTURE_ERRORS:
            return True
        check(status)
        return bool(self._capture_status.value)


def stream_probe(index: int) -> StreamProbe:
    return _CudaStreamProbe(index)
