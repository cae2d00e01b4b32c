"""Measures the time and the peak memory of one call of the user's function, for `gpudash.compare`."""

import contextlib
import itertools
import random
import sys
from collections.abc import Callable, Iterator

from gpudash.backend.torch import memory, torch_access
from gpudash.backend.torch.allocation_history import allocation_history

_HISTORY_ENTRIES = 1_000_000
_CHANGE_BY_ACTION = {"alloc": 1, "free_requested": -1}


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
def _recording() -> Iterator[None]:
    allocation_history.hold(holder := object(), _HISTORY_ENTRIES)
    try:
        yield
    finally:
        allocation_history.release(holder)


def _allocations_so_far(index: int) -> int:
    return int(torch_access.memory_stats(index)["allocation"]["all"]["allocated"])


def result_and_peak(call: Callable[[], object], index: int) -> tuple[object, int | str]:
    """The peak of requested bytes above the start, or why it is unknown. Replayed, so that no counter is reset."""
    if reason := memory.why_no_blocks():
        return call(), reason
    with _recording():
        before = _allocations_so_far(index)
        result = call()
        count = _allocations_so_far(index) - before
        entries = torch_access.memory_snapshot(with_history=True)["device_traces"][index] if count else []
    allocations = [place for place, entry in enumerate(entries) if entry["action"] == "alloc"]
    if len(allocations) < count:
        return result, "the memory history that is running does not keep a whole call"
    own = entries[allocations[-count] :] if count else []
    return result, max(
        itertools.accumulate((_CHANGE_BY_ACTION.get(e["action"], 0) * e["size"] for e in own), initial=0)
    )
