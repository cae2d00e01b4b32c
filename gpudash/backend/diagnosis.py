"""The set-up: its versions, and what is wrong with it, in words."""

import importlib.util
import os
import runpy
from collections.abc import Mapping, Sequence
from pathlib import Path

from gpudash.backend import nvml, torch_access
from gpudash.model.feed import Notice
from gpudash.model.gpu import Device

_BUILT_WITHOUT_CUDA = "torch {} was built without CUDA, so it cannot use these GPUs."


def software(inventory: nvml.Inventory) -> dict[str, str | None]:
    """Versions. Torch's is `None` until the user has imported it."""
    torch = torch_access.loaded()
    return {"torch": str(torch.__version__) if torch else None, "driver": inventory.driver_version}


def installed_torch() -> dict[str, str | None]:
    """Its version and the CUDA that it was built for, without the seconds that importing it takes."""
    spec = importlib.util.find_spec("torch")
    path = Path(spec.origin).with_name("version.py") if spec and spec.origin else None
    found = runpy.run_path(str(path)) if path and path.exists() else {}
    return {"torch": found.get("__version__"), "torch_cuda": found.get("cuda")}


def installation_notices(installed: Mapping[str, str | None], inventory: nvml.Inventory) -> list[Notice]:
    version, needed, offered = installed["torch"], installed["torch_cuda"], inventory.cuda_version
    if version is None:
        text = "torch is not installed in this Python."
    elif inventory.cards and needed is None:
        text = _BUILT_WITHOUT_CUDA.format(version)
    elif needed and offered and int(needed.partition(".")[0]) > int(offered.partition(".")[0]):
        text = f"torch needs CUDA {needed} and the driver offers {offered}. Update the driver, or use an older build."
    else:
        return []
    return [Notice(level="warning", text=text)]


def notices(inventory: nvml.Inventory, devices: Sequence[Device]) -> list[Notice]:
    torch = torch_access.loaded()
    warnings, remarks = [], []
    if inventory.problem:
        lead = "No GPU" if inventory.no_gpu and not devices else "No driver figures"
        warnings.append(f"{lead}: {inventory.problem}.")
    mask = os.environ.get("CUDA_VISIBLE_DEVICES")
    if devices and mask is not None and all(device.index is None for device in devices):
        warnings.append(f"CUDA_VISIBLE_DEVICES={mask!r} hides every GPU from this process.")
    if devices and torch and not torch.backends.cuda.is_built():
        warnings.append(_BUILT_WITHOUT_CUDA.format(torch.__version__))
    if any(device.index_provisional for device in devices):
        remarks.append("NVML cannot tell how CUDA will order these GPUs, so indices are provisional until CUDA starts.")
    return [Notice(level="warning", text=text) for text in warnings] + [
        Notice(level="info", text=text) for text in remarks
    ]
