"""NVML calls, with their failures put into words."""

from typing import Any

import pynvml

from gpudash.backend.drivers.interface import DriverError

# The numbers are those of nvml.h, since an old pynvml lacks some of their names.
NOT_SUPPORTED, _NO_PERMISSION, _DRIVER_NOT_LOADED, _LIBRARY_NOT_FOUND = 3, 4, 9, 12
_FUNCTION_NOT_FOUND, _GPU_IS_LOST, _LIBRARY_MISMATCH, _ARGUMENT_VERSION_MISMATCH = 13, 15, 18, 25
TOO_NEW = (_FUNCTION_NOT_FOUND, _ARGUMENT_VERSION_MISMATCH, None)
"""The codes of a call that this driver or this pynvml does not know."""

_REASONS = {
    _LIBRARY_NOT_FOUND: "no NVIDIA driver is installed (its NVML library was not found)",
    _DRIVER_NOT_LOADED: "the NVIDIA driver is not loaded, or it found no GPU",
    _LIBRARY_MISMATCH: (
        "NVML reports a driver and library version mismatch, as after a driver update; a reboot usually mends it"
    ),
    NOT_SUPPORTED: "not supported by this GPU or driver",
    _FUNCTION_NOT_FOUND: "this driver is too old to report it",
    _NO_PERMISSION: "this user may not read it",
    _GPU_IS_LOST: "the GPU is lost: it has fallen off the bus or needs a reset",
}
MEANS_NO_GPU = (_LIBRARY_NOT_FOUND, _DRIVER_NOT_LOADED)


class NvmlError(DriverError):
    """A failed NVML call. `code` is the number that NVML gave, if it was reached."""

    def __init__(self, reason: str, code: int | None = None) -> None:
        super().__init__(reason)
        self.code = code
        self.is_unsupported = code == NOT_SUPPORTED


def named(name: str) -> Any:
    """One of pynvml's functions or constants."""
    if not hasattr(pynvml, name):
        raise NvmlError(f"the installed pynvml has no {name}; a newer nvidia-ml-py has")
    return getattr(pynvml, name)


def call(function: str, *arguments: object) -> Any:
    """Every NVML call goes through here. Any of them can hang, so only workers make them."""
    found = named(function)
    try:
        answer = found(*arguments)
        return answer.decode() if isinstance(answer, bytes) else answer  # an old pynvml gives text as bytes
    except pynvml.NVMLError as error:
        raise NvmlError(_REASONS.get(error.value) or f"NVML failed: {error}", error.value) from None
    except UnicodeDecodeError:
        raise NvmlError("the driver gave text that is not UTF-8") from None
    except Exception as error:  # such as an old pynvml's, which takes fewer arguments
        raise NvmlError(f"{function} failed: {error}") from None
