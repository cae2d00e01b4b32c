"""Unpacks a batch into steps."""

import itertools
from collections.abc import Iterable, Iterator

from gpudash.model.steps import Step, StepBatch

_UNREAD = {"allocated_bytes": "in a loop this fast it is read only after some of the steps"}
_NO_GPU = {"allocated_bytes": "the allocator of no GPU could be read"}


def steps_of(batch: StepBatch, places: Iterable[int] | None = None) -> Iterator[Step]:
    """Gives all the steps of a batch, or those at some places in it."""
    starts = list(itertools.accumulate(batch.microseconds, initial=0))
    skipped, pauses = set(batch.skipped), set(batch.pauses)
    why_missing = _NO_GPU if batch.reserved_bytes is None else _UNREAD
    for place in range(len(batch.microseconds)) if places is None else places:
        yield Step(
            index=batch.first_index + place,
            start_time=round(batch.start_time + starts[place] / 1e6, 6),
            duration_seconds=batch.microseconds[place] / 1e6,
            allocated_bytes=batch.allocated_bytes[place],
            was_skipped=place in skipped,
            has_pause=place in pauses,
            cause=batch.causes.get(place),
            missing=why_missing if batch.allocated_bytes[place] is None else {},
        )
