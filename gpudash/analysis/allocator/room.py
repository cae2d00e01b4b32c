"""How much the allocator could reserve, as gpudash notes it in a snapshot and as a history's failures show it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpudash.analysis.allocator.options import LARGEST_SMALL_BLOCK, AllocatorOptions, number_in
from gpudash.analysis.packing import Ints
from gpudash.analysis.snapshot.device_history import DeviceHistory
from gpudash.analysis.snapshot.tables import Action
from gpudash.model.limits import UNLIMITED, GpuLimits


def noted_in(settings: Mapping[str, Any], device: int) -> GpuLimits:
    """Reads what gpudash added to a snapshot's `allocator_settings`. Torch's own snapshots have none of it."""
    fields = settings.get(GpuLimits.key_of(device))
    total, room, context = (int(number_in(fields, f"{name}_bytes", UNLIMITED)) for name in ("total", "room", "context"))
    return GpuLimits(
        total_bytes=total or None,
        room_bytes=room or None,
        context_bytes=context or None,
        memory_fraction=(total and number_in(fields, "memory_fraction", 1)) or 1.0,
    )


def most_needed(options: AllocatorOptions, size: int) -> int:
    """Gives the most that the driver can be asked for, to make one block of this size."""
    if not options.expandable_segments:
        return options.segment_for(size)
    page = options.page(is_small=size <= LARGEST_SMALL_BLOCK)
    return -(-size // page) * page


@dataclass(frozen=True)
class Room:
    """What the driver let the allocator reserve in the recorded run. Other processes can change it over time."""

    by_moment: Ints
    is_exact: bool
    """If not, it is only the least that there can have been."""


def room_in(history: DeviceHistory, options: AllocatorOptions, limits: GpuLimits) -> Room:
    """Each OOM tells the room up to its moment, and the limits tell the rest."""
    entries, reserved = history.entries, history.reserved
    known: list[tuple[int, int | None]] = []
    for row in np.flatnonzero(entries.action == Action.OOM).tolist():
        held, free, size = int(reserved[row]), int(entries.address[row]), int(entries.size[row])
        is_explained = 0 <= free < most_needed(options, size) or held + options.segment_for(size) > limits.allowed_bytes
        known.append((row + 1, held + free if is_explained else None))
    if not known or known[-1][0] < history.last_moment:
        known.append((history.last_moment, limits.room_bytes or (known[-1][1] if known else None)))
    by_moment, first = np.empty_like(reserved), 0
    for last, room in known:
        stretch = reserved[first : last + 1]
        still_to_come = np.maximum.accumulate(stretch[::-1])[::-1]
        by_moment[first : last + 1] = stretch.max() if room is None else still_to_come.clip(room)
        first = last + 1
    return Room(by_moment, all(room is not None for _, room in known))
