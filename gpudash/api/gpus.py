"""What is true of the GPUs now.

`device` is an index, `"cuda:0"`, a `torch.device`, a UUID, one of `devices()`, or `None` for the current one.
"""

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
    """CUDA's devices in CUDA's order, then those that are hidden from it. Does not start CUDA."""
    inventory = driver.inventory()
    found = device_list.join(inventory)
    return Results(found, " ".join(notice.text for notice in diagnosis.notices(inventory, found)) or None)


def telemetry(device: object = None) -> Telemetry:
    """The driver's figures, over all processes. It waits a second for NVML, and gives no figure over 2 s old."""
    return gpu_telemetry.read(device_list.resolve(device))


def memory(device: object = None) -> Memory:
    """The counters of this process's allocator."""
    return allocator.read(device_list.resolve_for_cuda(device))


def streams(device: object = None, *, refresh: bool = False) -> Results[Stream]:
    """The default stream, and every stream that was seen busy, owns memory or is named.

    While torch's memory history is on, reading memory by stream adds an entry to it. The last figures are then
    given, with their age, unless `refresh` is true.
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
