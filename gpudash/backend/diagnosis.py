"""The set-up: its versions, and what is wrong with it, in words."""

import os
from collections.abc import Sequence

from gpudash.backend import nvml, torch_access
from gpudash.model.feed import Notice
from gpudash.model.gpu import Device


def software(inventory: nvml.Inventory) -> dict[str, str | None]:
    """Versions. Torch's is `None` until the user has imported it."""
    torch = torch_access.loaded()
    return {"torch": str(torch.__version__) if torch else None, "driver": inventory.driver_version}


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
        warnings.append(f"torch {torch.__version__} was built without CUDA, so it cannot use these GPUs.")
    if any(device.index_provisional for device in devices):
        remarks.append("These GPUs differ, so their CUDA indices are provisional until this process starts CUDA.")
    return [Notice(level="warning", text=text) for text in warnings] + [
        Notice(level="info", text=text) for text in remarks
    ]
