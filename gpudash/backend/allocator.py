"""Takes the allocator's snapshots, and empties its cache."""

import sys
from typing import Any

from gpudash.backend import memory, torch_access
from gpudash.backend.capture_gate import gate
from gpudash.backend.stream_probe import StreamProbe
from gpudash.backend.streams import torch_streams
from gpudash.model.errors import UnavailableError


def _cell_names() -> dict[str, str]:
    """A cell's frames have the name of a temporary file."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    numbers = getattr(getattr(shell, "compile", None), "_filename_map", {})
    return {file: f"In[{number}]" for file, number in dict(numbers).items()}


def take_snapshot(*, with_history: bool) -> dict[str, Any]:
    """It holds the GIL throughout, and adds an entry to a history that the user started."""
    if reason := memory.why_no_snapshot():
        raise UnavailableError(f"There is no snapshot to take: {reason}.")
    return torch_access.memory_snapshot(with_history=with_history) | {"gpudash_cells": _cell_names()}


def empty_cache(index: int) -> dict[int, int]:
    """Gives the bytes that each device got back. Torch empties the caches of all devices at once.

    Only for a thread of ours, which it moves to that device: on device 0, where threads start, it would make a context.
    """
    if not torch_access.has_context(index):
        raise UnavailableError(f"This process has no cache on cuda:{index}: it has not used that GPU.")
    torch = torch_access.load()
    gate.install()
    with gate as clear:
        used = [each for each in range(len(torch_access.device_properties())) if torch_access.has_context(each)]
        # The gate misses a capture that began before it was there, or outside torch.
        if not clear or any(StreamProbe(each).any_is_capturing(torch_streams(each)) for each in used):
            raise UnavailableError("A CUDA graph is being captured, and emptying the cache would ruin it. Try again.")
        try:
            torch.cuda.set_device(index)
            before = {each: torch.cuda.memory_reserved(each) for each in used}
            torch.cuda.empty_cache()
        except RuntimeError as error:
            raise UnavailableError(f"torch refused to empty the cache: {str(error).splitlines()[0]}") from None
        return {each: max(0, int(before[each] - torch.cuda.memory_reserved(each))) for each in used}
