"""Finds the versions of torch and the driver, and puts what is wrong with the set-up into words."""

import functools
import importlib.util
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from gpudash.backend.drivers.interface import Inventory
from gpudash.backend.drivers.selected import driver
from gpudash.backend.torch import torch_access
from gpudash.model.gpu import Device
from gpudash.model.updates import Notice

_BUILT_WITHOUT_CUDA = "torch {} was built without CUDA, so it cannot use these GPUs."


def software(inventory: Inventory) -> dict[str, str | None]:
    """Gives the versions of torch and the driver. Torch's is `None` until the user has imported it."""
    torch = torch_access.imported()
    return {"torch": str(torch.__version__) if torch else None, "driver": inventory.driver_version}


@functools.cache
def _build() -> dict[str, Any]:
    """What `torch.version` holds, without the seconds that importing torch takes."""
    spec = importlib.util.find_spec("torch")
    path = Path(spec.origin).with_name("version.py") if spec and spec.origin else None
    found: dict[str, Any] = {}
    if path and path.exists():
        exec(path.read_bytes(), found)  # not runpy, which swaps `sys.argv[0]` under the program's feet
    return found


def installed_torch() -> dict[str, str | None]:
    """Gives the installed torch's version and the CUDA that it was built for, without importing it."""
    return {"torch": _build().get("__version__"), "torch_cuda": _build().get("cuda")}


def is_rocm() -> bool:
    """Gives whether torch is a ROCm build, even before it is imported."""
    torch = torch_access.imported()
    return bool(torch.version.hip if torch else _build().get("hip"))


def finds_no_gpu(inventory: Inventory) -> bool:
    """Gives whether the machine surely has no GPU.

    NVML lists only NVIDIA's GPUs, so under ROCm its finding none says nothing.
    """
    return inventory.no_gpu and not is_rocm()


def _other_accelerator(torch: ModuleType) -> str | None:
    """Names the accelerator that a torch without CUDA was built for.

    Asking whether an XPU is present would start its runtime.
    """
    if torch.backends.cuda.is_built():
        return None
    return "MPS" if torch.backends.mps.is_built() else "XPU" if getattr(torch.version, "xpu", None) else None


def _partial_support(version: str | None) -> str | None:
    """What works on a stack that gpudash does not wholly support."""
    torch = torch_access.loaded()
    if too_old := torch_access.why_too_old(version):
        return f"Only the driver's figures, and opening files, work here: {too_old}."
    if is_rocm():
        return (
            "This torch is built for ROCm. Allocator graphs, holders, snapshots and settings work once it has used "
            "the GPU. Stream lanes and the driver's figures need NVIDIA's driver."
        )
    if torch and (name := _other_accelerator(torch)):
        return f"gpudash cannot read {name} devices. Settings, the System tab, CPU traces and opening files work here."
    return None


def installation_notices(installed: Mapping[str, str | None], inventory: Inventory) -> list[Notice]:
    version, needed, offered = installed["torch"], installed["torch_cuda"], inventory.cuda_version
    if version is None:
        text = "torch is not installed in this Python."
    elif partial := _partial_support(version):
        text = partial
    elif inventory.cards and needed is None:
        text = _BUILT_WITHOUT_CUDA.format(version)
    elif needed and offered and int(needed.partition(".")[0]) > int(offered.partition(".")[0]):
        text = f"torch needs CUDA {needed} and the driver offers {offered}. Update the driver, or use an older build."
    else:
        return []
    return [Notice(level="warning", text=text)]


def notices(inventory: Inventory, devices: Sequence[Device]) -> list[Notice]:
    torch = torch_access.loaded()
    warnings, remarks = [], []
    if partial := _partial_support(software(inventory)["torch"]):
        warnings.append(partial)
    if inventory.problem and not (partial and inventory.no_gpu):
        lead = "No GPU" if inventory.no_gpu and not devices else "No driver figures"
        warnings.append(f"{lead}: {inventory.problem}.")
    mask = os.environ.get(driver.MASK_VARIABLE)
    if devices and mask is not None and all(device.index is None for device in devices):
        warnings.append(f"{driver.MASK_VARIABLE}={mask!r} hides every GPU from this process.")
    if devices and torch and not torch.backends.cuda.is_built():
        warnings.append(_BUILT_WITHOUT_CUDA.format(torch.__version__))
    if any(device.index_provisional for device in devices):
        remarks.append(
            f"{driver.MONITOR} cannot tell how CUDA will order these GPUs, "
            "so indices are provisional until CUDA starts."
        )
    return [Notice(level="warning", text=text) for text in warnings] + [
        Notice(level="info", text=text) for text in remarks
    ]
