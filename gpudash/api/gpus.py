"""Reads what is true of the GPUs now. Nothing here imports torch or starts CUDA."""

from gpudash.backend import devices as device_list
from gpudash.backend import diagnosis
from gpudash.backend import telemetry as gpu_telemetry
from gpudash.backend.drivers.selected import driver
from gpudash.backend.torch import memory as allocator
from gpudash.backend.torch import streams as stream_list
from gpudash.backend.torch.allocation_history import allocation_history
from gpudash.model.gpu import Device, Memory, Stream, Telemetry
from gpudash.model.result import Results
from gpudash.sampling import lifecycle


def devices() -> Results[Device]:
    """Lists the GPUs, without starting CUDA.

    Returns:
        CUDA's devices in CUDA's order, then those that are hidden from it. The list's `note` says what is wrong with
        the set-up, if anything is.
    """
    inventory = driver.inventory()
    found = device_list.join(inventory)
    return Results(found, " ".join(notice.text for notice in diagnosis.notices(inventory, found)) or None)


def telemetry(device: object = None) -> Telemetry:
    """Reads a GPU's load, memory, power, clocks and processes from the driver.

    It waits up to a second for NVML, and gives no figure that is over 2 s old.

    Args:
        device: An index, "cuda:0", a `torch.device`, a UUID or one of `devices()`. By default, the current GPU.

    Returns:
        The figures, over all processes. One that cannot be had is `None`, with its reason in `missing`.

    Raises:
        UnknownDeviceError: There is no such GPU.
    """
    return gpu_telemetry.read(device_list.resolve(device))


def memory(device: object = None) -> Memory:
    """Reads the counters of this process's allocator for one GPU.

    Args:
        device: An index, "cuda:0", a `torch.device`, a UUID or one of `devices()`. By default, the current GPU.

    Returns:
        Sizes in bytes and counts of events. Before CUDA starts they are `None`, with the reason in `missing`.

    Raises:
        UnknownDeviceError: There is no such GPU.
    """
    return allocator.read(device_list.resolve_for_cuda(device))


def streams(device: object = None, *, refresh: bool = False) -> Results[Stream]:
    """Lists a GPU's default stream, and every stream that was seen busy, owns memory or is named.

    Args:
        device: An index, "cuda:0", a `torch.device`, a UUID or one of `devices()`. By default, the current GPU.
        refresh: Whether to read memory by stream even while torch's memory history is on, which adds an entry to that
            history. Otherwise the last figures are given then, with their age.

    Returns:
        Each stream with its bytes. Its busy share, from 0 to 1, needs the sampler.

    Raises:
        UnknownDeviceError: There is no such GPU.
    """
    found, sampler = device_list.resolve_for_cuda(device), lifecycle.current()
    may_read = refresh or not allocation_history.why_no_polling()
    if sampler is None:
        ownership = stream_list.read_ownership() if may_read else None
        return stream_list.describe(found, ownership, {}, lifecycle.NOT_RUNNING)
    if may_read:
        sampler.streams.read_memory()
    sampler.streams.note_viewed()
    return sampler.streams.describe(found)
