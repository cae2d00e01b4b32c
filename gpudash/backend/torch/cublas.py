"""The sizes of the workspaces that torch gives cuBLAS and cuBLASLt. All of it needs CUDA started."""

import os
import re

from gpudash.backend.torch import torch_access
from gpudash.model.units import CUBLAS_WORKSPACE_BYTES, MIB

HOPPER = 9

_sizes_set: set[int] = set()


def usual_workspace_bytes(index: int) -> int:
    return 32 * MIB if torch_access.device_properties()[index].major >= HOPPER else CUBLAS_WORKSPACE_BYTES


def configured_workspaces(index: int) -> dict[str, int]:
    """Gives each library's workspace size in bytes, from the environment.

    Torch's getters are new, and fix its reading of the environment.
    """
    pairs = re.findall(r":(\d+):(\d+)", os.environ.get("CUBLAS_WORKSPACE_CONFIG", ""))
    lt_kib = os.environ.get("CUBLASLT_WORKSPACE_SIZE", "")
    return {
        "cublas": sum(1024 * int(kib) * int(count) for kib, count in pairs) if pairs else usual_workspace_bytes(index),
        "cublaslt": 1024 * int(lt_kib) if lt_kib.isdecimal() else MIB,
    }


def set_workspace(function: str, size: int) -> None:
    _sizes_set.add(getattr(torch_access.load().backends.cuda, function)(size))


def workspace_sizes(index: int) -> set[int]:
    """Gives every size that a live workspace may have, in bytes."""
    return {*configured_workspaces(index).values(), *_sizes_set}
