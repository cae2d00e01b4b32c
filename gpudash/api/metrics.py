"""The main figures as one flat dict, for an experiment tracker."""

from gpudash.backend import devices, telemetry
from gpudash.backend.torch import memory
from gpudash.model.errors import UnknownDeviceError
from gpudash.model.gpu import Device
from gpudash.model.steps import PHASES
from gpudash.sampling import lifecycle

_OF_THE_ALLOCATOR = (
    *("allocated_bytes", "reserved_bytes", "peak_allocated_bytes", "peak_reserved_bytes"),
    *("retry_count", "oom_count"),
)
_OF_THE_DRIVER = ("utilization_percent", "used_bytes", "total_bytes", "power_watts", "temperature_celsius")


def _fields(result: object, names: tuple[str, ...]) -> dict[str, float | None]:
    return {name: getattr(result, name, None) for name in names}


def _gpu(device: object) -> Device | None:
    try:
        return devices.resolve_for_cuda(device)
    except UnknownDeviceError:
        if device is None:  # the same callback must work on a machine without one
            return None
        raise


def metrics(device: object = None) -> dict[str, float]:
    """Gives the main figures as a flat dict, which `wandb.log`, `mlflow.log_metrics` and `log_dict` take as it is.

    It does not wait for the GPU. With the sampler running it does not wait for the driver either, and adds the steps.

    Args:
        device: An index, "cuda:0", a `torch.device`, a UUID or one of `devices()`. By default, the current GPU.

    Returns:
        Floats under keys such as "gpudash/peak_allocated_bytes" and "gpudash/step_seconds", which end in their units.
        A figure that cannot be had has no key.

    Raises:
        UnknownDeviceError: There is no such GPU.
    """
    sampler, figures = lifecycle.current(), dict[str, float | None]()
    parts = sampler.history.parts() if sampler else {}
    if gpu := _gpu(device):
        figures |= _fields(memory.read(gpu), _OF_THE_ALLOCATOR)
        figures |= _fields(parts.get(f"telemetry/{gpu.key}") or telemetry.read(gpu), _OF_THE_DRIVER)
    figures |= _fields(parts.get("steps"), ("step_seconds",))
    if (breakdown := parts.get("time_breakdown")) and breakdown.phases:
        figures["gpu_idle_share"] = breakdown.gpu_idle_share
        figures |= {f"{name}_share": breakdown.phases[name].share for name in PHASES}
    return {f"gpudash/{name}": float(value) for name, value in figures.items() if value is not None}
