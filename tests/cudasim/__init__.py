"""Builds the simulated CUDA runtime, driver and NVML, and gives the environment that loads them."""

import functools
import hashlib
import importlib.metadata
import os
import subprocess
from pathlib import Path

SOURCES = Path(__file__).parent
HEADER_WHEELS = ("nvidia-cuda-runtime", "nvidia-cuda-crt")


class UnavailableError(Exception):
    """This machine lacks something that the simulator needs."""


def header_folders():
    try:
        wheels = [importlib.metadata.distribution(name) for name in HEADER_WHEELS]
    except importlib.metadata.PackageNotFoundError as error:
        raise UnavailableError(f"cudasim needs a CUDA 13 build of torch and {HEADER_WHEELS}: {error}") from None
    return {wheel.locate_file("nvidia/cu13/include") for wheel in wheels}


@functools.cache
def build():
    """The folder with the compiled library, cached by the hash of its sources."""
    includes = [f"-I{folder}" for folder in header_folders()]
    units = sorted(SOURCES.glob("*.cpp"))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in units + sorted(SOURCES.glob("*.h"))))
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = cache / "cudasim" / digest.hexdigest()[:12]
    if not (folder / "libcudasim.so").exists():
        folder.mkdir(parents=True, exist_ok=True)
        draft = folder / f"{os.getpid()}.so"
        flags = ["-std=c++17", "-O2", "-shared", "-fPIC", "-fvisibility=hidden"]
        try:
            subprocess.run(["g++", *flags, *includes, *units, "-o", draft, "-ldl"], check=True)
        except FileNotFoundError:
            raise UnavailableError("cudasim needs g++") from None
        for alias in ("libcuda.so.1", "libnvidia-ml.so.1"):
            subprocess.run(["ln", "-sf", "libcudasim.so", folder / alias], check=True)
        draft.rename(folder / "libcudasim.so")
    return folder


def environment():
    """Variables that put a process, and its children, on the simulator."""
    search_path = os.pathsep.join(filter(None, [str(build()), os.environ.get("LD_LIBRARY_PATH")]))
    # With CUDASIM_NVML already there, starting a fault does not move `environ` under another thread's getenv.
    fault = os.environ.get("CUDASIM_NVML", "")
    return {"LD_PRELOAD": str(build() / "libcudasim.so"), "LD_LIBRARY_PATH": search_path, "CUDASIM_NVML": fault}
