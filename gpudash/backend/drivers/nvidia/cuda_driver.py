"""The CUDA driver's plain C calls, for what torch does not offer."""

import contextlib
import ctypes
import functools
import os
from collections.abc import Iterator
from typing import Any

from gpudash.backend.drivers.interface import DriverError, Location

SUCCESS = 0
RELAXED_CAPTURE_MODE = 2
"""In the default mode, a query of any stream ruins a capture on any other."""
_NOT_INITIALIZED = 3
_WOULD_JOIN_A_CAPTURE = 906
_HAS_VIRTUAL_MEMORY = 102
_MEMORY_TYPE, _IS_MANAGED, _DEVICE_ORDINAL = 2, 8, 9


@functools.cache
def library() -> ctypes.CDLL:
    """Loads the CUDA driver's library.

    Its calls release the GIL, since nearly any can wait for a lock that another thread holds inside the driver.
    """
    driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    driver.cuStreamQuery.argtypes = [ctypes.c_void_p]
    driver.cuStreamIsCapturing.argtypes = [ctypes.c_void_p, ctypes.c_void_p]
    return driver


@functools.cache
def _get_current_context() -> Any:
    """It only reads a variable of the thread's, so it keeps the GIL, which can take 5 ms to win back."""
    return ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(("cuCtxGetCurrent", library()))


def current_context() -> int | None:
    context = ctypes.c_void_p()
    _get_current_context()(ctypes.byref(context))
    return context.value


def check(status: int) -> None:
    if status != SUCCESS:
        text = ctypes.c_char_p()
        library().cuGetErrorString(status, ctypes.byref(text))
        raise DriverError(f"CUDA error {status}: {(text.value or b'').decode(errors='replace')}")


@contextlib.contextmanager
def relaxed_capture_mode() -> Iterator[None]:
    mode = ctypes.c_int(RELAXED_CAPTURE_MODE)
    check(library().cuThreadExchangeStreamCaptureMode(ctypes.byref(mode)))
    try:
        yield
    finally:
        library().cuThreadExchangeStreamCaptureMode(ctypes.byref(mode))


def capture_status(handle: int) -> int:
    """Gives a stream's graph capture status: 0 for none, 1 for active and 2 for invalidated.

    The stream's context must be current.
    """
    status = ctypes.c_int()
    if (outcome := library().cuStreamIsCapturing(handle, ctypes.addressof(status))) == _WOULD_JOIN_A_CAPTURE:
        return 1
    check(outcome)
    return status.value


def has_started() -> bool:
    """Whether anything in this process has started CUDA. Torch does not notice every call that does."""
    return bool(library().cuCtxGetCurrent(ctypes.byref(ctypes.c_void_p())) != _NOT_INITIALIZED)


def has_virtual_memory(index: int) -> bool:
    """Whether the GPU has the calls behind expandable segments. It needs CUDA started, and no context."""
    device, answer = ctypes.c_int(), ctypes.c_int()
    check(library().cuDeviceGet(ctypes.byref(device), index))
    check(library().cuDeviceGetAttribute(ctypes.byref(answer), _HAS_VIRTUAL_MEMORY, device))
    return bool(answer.value)


def locate(address: int) -> Location:
    """Asks the driver what kind of memory an address lies in. It needs no context, and does not read the address."""
    try:
        query = library().cuPointerGetAttributes
    except OSError:  # no driver
        return Location()
    answers = [ctypes.c_int() for _ in range(3)]
    names = (ctypes.c_int * 3)(_MEMORY_TYPE, _IS_MANAGED, _DEVICE_ORDINAL)
    status = query(3, names, (ctypes.c_void_p * 3)(*map(ctypes.addressof, answers)), ctypes.c_uint64(address))
    if status == _NOT_INITIALIZED:
        return Location()
    check(status)
    return Location(answers[0].value, bool(answers[1].value), answers[2].value)
