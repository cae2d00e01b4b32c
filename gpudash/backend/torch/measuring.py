"""Times a call of the user's function, and records and counts its allocations."""

import contextlib
import random
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from gpudash.backend.torch import allocator, memory, torch_access
from gpudash.backend.torch.allocation_history import allocation_history

_ATTEMPTS = 8


class CountedSnapshot(NamedTuple):
    """A snapshot, with how many allocations each GPU had had by then."""

    snapshot: dict[str, Any]
    counts: dict[int, int]


def keep_random_state() -> Callable[[], None]:
    """Gives a function that restores Python's, numpy's and torch's, on every GPU. It makes no context."""
    torch, numpy = torch_access.load(), sys.modules.get("numpy")
    generators = [torch.default_generator, *torch.cuda.default_generators]
    kept = [(generator.set_state, generator.get_state()) for generator in generators]
    kept += [(random.setstate, random.getstate())]
    kept += [(numpy.random.set_state, numpy.random.get_state())] if numpy else []

    def restore() -> None:
        for set_state, state in kept:
            set_state(state)

    return restore


def seconds_of(call: Callable[[], object], index: int) -> float:
    """Times one call between two CUDA events. The second follows a wait for every stream, so side streams count."""
    cuda = torch_access.load().cuda
    with torch_access.on_device(index):
        start, end, stream = cuda.Event(enable_timing=True), cuda.Event(enable_timing=True), cuda.current_stream(index)
    torch_access.synchronize_used_devices()
    start.record(stream)
    call()
    torch_access.synchronize_used_devices()
    end.record(stream)
    end.synchronize()
    return max(1e-7, float(start.elapsed_time(end)) / 1000)


@contextlib.contextmanager
def recording(entries: int) -> Iterator[None]:
    """Records allocations, unless something is doing so already."""
    allocation_history.hold(holder := object(), entries)
    try:
        yield
    finally:
        allocation_history.release(holder)


def allocation_counts() -> dict[int, int]:
    """Gives how many allocations each GPU in use has had. It needs the native allocator."""
    return {index: memory.allocation_count(index) for index in torch_access.used_devices()}


def counted_snapshot(*, with_history: bool) -> CountedSnapshot | None:
    """Gives `None` if another thread allocates during each attempt, so that the counts might not be the snapshot's."""
    for _ in range(_ATTEMPTS):
        counts = allocation_counts()
        snapshot = allocator.take_snapshot(with_history=with_history)
        if counts == allocation_counts():
            return CountedSnapshot(snapshot, counts)
    return None
