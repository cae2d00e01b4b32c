"""A live dashboard for PyTorch's GPU memory, streams and settings. docs/api.md describes every name here."""

# Each name is imported on first use, so that importing gpudash costs nothing and starts nothing.
import importlib
from typing import TYPE_CHECKING

from gpudash.model.errors import (
    ExistingFileError,
    FileAccessError,
    FileFormatError,
    GpudashError,
    InvalidArgumentError,
    MissingFileError,
    SamplerNotRunningError,
    UnavailableError,
    UnknownDeviceError,
    UnknownSettingError,
)
from gpudash.model.version import __version__

if TYPE_CHECKING:
    from gpudash.api.dashboard import load_ipython_extension, show
    from gpudash.api.gpus import devices, memory, streams, telemetry
    from gpudash.api.sampling import history, record, start, stop
    from gpudash.api.switches import settings

__all__ = [
    "ExistingFileError",
    "FileAccessError",
    "FileFormatError",
    "GpudashError",
    "InvalidArgumentError",
    "MissingFileError",
    "SamplerNotRunningError",
    "UnavailableError",
    "UnknownDeviceError",
    "UnknownSettingError",
    "__version__",
    "devices",
    "history",
    "load_ipython_extension",
    "memory",
    "record",
    "settings",
    "show",
    "start",
    "stop",
    "streams",
    "telemetry",
]

_NAMES_BY_MODULE = {
    "dashboard": ("load_ipython_extension", "show"),
    "gpus": ("devices", "memory", "streams", "telemetry"),
    "sampling": ("history", "record", "start", "stop"),
    "switches": ("settings",),
}

if not TYPE_CHECKING:  # or a type checker would accept any misspelt name

    def __getattr__(name: str) -> object:
        for module, names in _NAMES_BY_MODULE.items():
            if name in names:
                value = globals()[name] = getattr(importlib.import_module(f"gpudash.api.{module}"), name)
                return value
        raise AttributeError(f"module 'gpudash' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
