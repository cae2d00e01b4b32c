"""Adds to a snapshot what limits each GPU's allocator, which a replay needs and torch leaves out."""

from collections.abc import Mapping, Sequence
from typing import Any

from gpudash.backend import devices, telemetry
from gpudash.backend.settings import allocator_options, per_gpu
from gpudash.backend.torch import memory, torch_access
from gpudash.model.gpu import Telemetry
from gpudash.model.limits import CAN_EXPAND_KEY, VARIABLE_KEY, GpuLimits


def _of_device(index: int, driver: Telemetry) -> GpuLimits:
    own = next((each.used_bytes for each in driver.processes or () if each.is_self), None)
    return GpuLimits.from_driver(
        memory.reserved_bytes(index),
        total=torch_access.total_memory(index),
        free=driver.free_bytes,
        own=own,
        fraction=per_gpu.memory_fraction(index),
    )


def read(indices: Sequence[int]) -> dict[int, GpuLimits]:
    readings = telemetry.read_all([devices.resolve(index) for index in indices])
    return {index: _of_device(index, driver) for index, driver in zip(indices, readings, strict=True)}


def of_traced_devices(snapshot: dict[str, Any]) -> dict[int, GpuLimits]:
    """Reads the limits of each GPU that has a history. It asks NVML, and makes no call to CUDA."""
    traced = (index for index, trace in enumerate(snapshot["device_traces"]) if trace)
    return read([index for index in traced if torch_access.has_context(index)])


def add_to(snapshot: dict[str, Any], limits: Mapping[int, GpuLimits]) -> None:
    if limits:
        noted = {GpuLimits.key_of(index): vars(each) for index, each in limits.items()}
        snapshot["allocator_settings"] |= noted | {
            VARIABLE_KEY: allocator_options.variable_in_force(),
            CAN_EXPAND_KEY: allocator_options.why_not_expandable() is None,
        }
