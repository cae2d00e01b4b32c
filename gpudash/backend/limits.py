"""Adds to a snapshot what limits each GPU's allocator, which a replay needs and torch leaves out."""

from collections.abc import Mapping
from typing import Any

from gpudash.backend import devices, telemetry
from gpudash.backend.settings import allocator_options, per_gpu
from gpudash.backend.torch import torch_access
from gpudash.model.limits import CAN_EXPAND_KEY, VARIABLE_KEY, GpuLimits


def read(index: int) -> GpuLimits:
    driver = telemetry.read(devices.resolve(index))
    reserved = int(torch_access.memory_stats(index)["reserved_bytes"]["all"]["current"])
    own = next((each.used_bytes for each in driver.processes or () if each.is_self), None)
    return GpuLimits.from_driver(
        reserved,
        total=torch_access.total_memory(index),
        free=driver.free_bytes,
        own=own,
        fraction=per_gpu.memory_fraction(index),
    )


def of_traced_devices(snapshot: dict[str, Any]) -> dict[int, GpuLimits]:
    """Reads the limits of each GPU that has a history. It asks NVML, and makes no call to CUDA."""
    traced = (index for index, trace in enumerate(snapshot["device_traces"]) if trace)
    return {index: read(index) for index in traced if torch_access.has_context(index)}


def add_to(snapshot: dict[str, Any], limits: Mapping[int, GpuLimits]) -> None:
    if limits:
        noted = {GpuLimits.key_of(index): vars(each) for index, each in limits.items()}
        snapshot["allocator_settings"] |= noted | {
            VARIABLE_KEY: allocator_options.variable_in_force(),
            CAN_EXPAND_KEY: allocator_options.why_not_expandable() is None,
        }
