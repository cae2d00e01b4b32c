"""Builds the simulated CUDA runtime, driver and NVML, and gives the environment that loads them."""

import fcntl
import functools
import hashlib
import importlib.metadata
import os
import subprocess
from pathlib import Path

from gpudash.backend.diagnosis import installed_torch

SOURCES = Path(__file__).parent
# The wheels that hold the runtime's headers, and the folder in each, by CUDA's major version.
HEADERS = {
    "12": {
        "nvidia-cuda-runtime-cu12": "nvidia/cuda_runtime/include",
        "nvidia-cuda-nvcc-cu12": "nvidia/cuda_nvcc/include",
    },
    "13": {"nvidia-cuda-runtime": "nvidia/cu13/include", "nvidia-cuda-crt": "nvidia/cu13/include"},
}


class UnavailableError(Exception):
    """This machine lacks something that the simulator needs."""


def header_folders():
    """Those for the CUDA that the installed torch was built for."""
    major = (installed_torch()["torch_cuda"] or "").partition(".")[0]
    if major not in HEADERS:
        raise UnavailableError(f"cudasim needs a build of torch for CUDA {' or '.join(HEADERS)}")
    try:
        return {importlib.metadata.distribution(name).locate_file(inside) for name, inside in HEADERS[major].items()}
    except importlib.metadata.PackageNotFoundError as error:
        raise UnavailableError(f"cudasim needs the headers in {error.name}, which is not installed") from None


@functools.cache
def build():
    """The folder with the compiled library, cached by the hash of its sources and CUDA's version."""
    includes = [f"-I{folder}" for folder in header_folders()]
    units = sorted(SOURCES.glob("*.cpp"))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in units + sorted(SOURCES.glob("*.h"))))
    digest.update(installed_torch()["torch_cuda"].encode())
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = cache / "cudasim" / digest.hexdigest()[:12]
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # a process that loaded one build must not find another under its aliases
        if not (folder / "libcudasim.so").exists():
            _compile([*includes, *units], folder)
    return folder


def _compile(arguments, folder):
    flags = ["-std=c++17", "-O1", "-shared", "-fPIC", "-fvisibility=hidden"]
    try:
        subprocess.run(["g++", *flags, *arguments, "-o", folder / "draft.so", "-ldl"], check=True)
    except FileNotFoundError:
        raise UnavailableError("cudasim needs g++") from None
    for alias in ("libcuda.so.1", "libnvidia-ml.so.1"):
        subprocess.run(["ln", "-sf", "libcudasim.so", folder / alias], check=True)
    (folder / "draft.so").rename(folder / "libcudasim.so")


def environment():
    """Variables that put a process, and its children, on the simulator."""
    search_path = os.pathsep.join(filter(None, [str(build()), os.environ.get("LD_LIBRARY_PATH")]))
    # With CUDASIM_NVML already there, starting a fault does not move `environ` under another thread's getenv.
    fault = os.environ.get("CUDASIM_NVML", "")
    return {"LD_PRELOAD": str(build() / "libcudasim.so"), "LD_LIBRARY_PATH": search_path, "CUDASIM_NVML": fault}
