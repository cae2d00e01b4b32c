"""The versions of NVIDIA's libraries, through their plain C calls, which start nothing."""

import ctypes
import importlib.metadata
import re
from pathlib import Path

_MAJOR_MINOR_PATCH = (0, 1, 2)


def _loaded(name: str) -> ctypes.CDLL | None:
    """Gives the copy of a library that this process has already loaded.

    Opening it by name could load another copy than torch's.
    """
    maps = Path("/proc/self/maps")
    found = (
        re.search(rf" (/.*/lib{name}\.so[.\d]*)$", maps.read_text(errors="replace"), re.MULTILINE)
        if maps.exists()
        else None
    )
    return ctypes.CDLL(found[1]) if found else None


def version(name: str) -> str:
    """Gives the version of the copy that is loaded, or else of the package that torch would load it from."""
    if library := _loaded(name):
        parts = [ctypes.c_int() for _ in _MAJOR_MINOR_PATCH]
        get = getattr(library, f"{name}GetProperty")
        if not any(get(which, ctypes.byref(part)) for which, part in zip(_MAJOR_MINOR_PATCH, parts, strict=True)):
            return ".".join(str(part.value) for part in parts)
    return f"{package_version(name)} (installed, not loaded)"


def package_version(name: str) -> str:
    for suffix in ("", "-cu13", "-cu12"):
        for found in importlib.metadata.distributions(name=f"nvidia-{name}{suffix}"):
            return found.version
    raise LookupError("it is neither loaded nor installed as a package")
