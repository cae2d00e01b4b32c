"""Says why the allocator refused a request."""

from gpudash.analysis.breakdown import split_outside
from gpudash.analysis.oom.failure import Failure
from gpudash.model.oom import Cause
from gpudash.model.units import GIB
from gpudash.model.units import format_bytes as size_of

_LARGEST_CONTEXT_BYTES = 1.5 * GIB  # with its libraries; what is outside the allocator beyond that is likely others'
_LARGEST_UNOWNED_BYTES = GIB  # several times what a card keeps for itself
_USUAL_GAPS_SHARE = 0.1  # gaps under a tenth are normal, and a step that got this far would soon have failed anyway


def _nearly_full(failure: Failure, room: int) -> tuple[Cause, str]:
    usage = failure.usage
    cause, why = _shortage(failure, failure.requested - room)
    if cause == "other_processes" and not failure.is_capped:
        return cause, why
    return "memory_fraction" if failure.is_capped else "capacity", (
        f"{size_of(usage.in_use)} was in use, {usage.in_use / (usage.reserved + room):.0%} of all that could be had. "
        f"The other {size_of(usage.unused + room)} was free or cached, but no one piece of it could be used."
    )


def _fragmentation(failure: Failure, room: int) -> tuple[Cause, str]:
    usage = failure.usage
    where = f", {size_of(usage.private_free)} of it in private pools," if usage.private_free else ""
    is_elsewhere = (usage.largest_free or 0) >= failure.requested
    why = "what was large enough belongs to another stream or pool" if is_elsewhere else "no one piece was large enough"
    return "fragmentation", (
        f"{size_of(usage.unused)} was cached and unused{where} and {size_of(room)} more could be had. "
        f"That is enough, but {why}."
    )


def _shortage(failure: Failure, short: int) -> tuple[Cause, str]:
    usage, driver = failure.usage, failure.driver
    if short <= 0:
        return "capacity", (
            f"The driver refused it, though {size_of(failure.free)} was free just afterwards. It keeps a margin, "
            "and another process may have had the memory for a moment."
        )
    cached = f", {size_of(usage.unused)} more was cached," if usage.unused else ""
    facts = f"{size_of(usage.in_use)} was in use here{cached} and the GPU had {size_of(failure.free)} free"
    split = split_outside(usage.reserved, driver)
    if not isinstance(split, str):
        if split.others >= short:
            held = f"Other processes held {size_of(split.others)}"
            return "other_processes", f"{held}. Without them this request would have fitted."
        if split.unowned > _LARGEST_UNOWNED_BYTES and split.others + split.unowned - _LARGEST_UNOWNED_BYTES >= short:
            unlisted = f"{size_of(split.unowned)} was used by no process that NVML lists, probably in another container"
            return "other_processes", f"{unlisted}. That is not certain: this process cannot see them."
        alone = ". Even with the GPU to itself," if split.others else ", so"
        return "capacity", f"{facts}{alone} this one request lacked {size_of(short - split.others)}."
    if isinstance(driver.used, int) and driver.used - usage.reserved - _LARGEST_CONTEXT_BYTES >= short:
        outside = f"{size_of(driver.used - usage.reserved)} was used outside this allocator"
        return "other_processes", f"{outside}, probably by other processes. That is not certain: {split}."
    return "capacity", f"{facts}, so this one request lacked {size_of(short)}. What other processes held is not known."


def find(failure: Failure, *, needs_more: bool) -> tuple[Cause, str]:
    """Gives the cause and the figures behind it. Gaps are no cause if the run `needs_more` than it can have anyway."""
    usage, asked, free, limit = failure.usage, failure.requested, failure.free, failure.limit
    room = failure.available - usage.reserved
    if isinstance(failure.driver.total, int) and asked > failure.driver.total:
        return "capacity", f"This one request is larger than the whole GPU, which has {size_of(failure.driver.total)}."
    if asked <= free and limit is None and isinstance(failure.driver.total, str):
        return "memory_fraction", f"The GPU had {size_of(free)} free, so probably a memory fraction was set."
    if room < asked <= room + failure.locked_cache:
        return "capacity", (
            f"{size_of(failure.locked_cache)} was cached and unused, but torch cannot release its cache during a "
            "CUDA graph capture."
        )
    if room < asked <= room + usage.unused:
        is_fragmented = usage.unused > _USUAL_GAPS_SHARE * failure.available and not needs_more
        return (_fragmentation if is_fragmented else _nearly_full)(failure, room)
    if limit is not None and room < asked <= free + usage.unused:
        allowed = f"The memory fraction allows {size_of(limit)}, of which {size_of(usage.reserved)} was reserved"
        return "memory_fraction", f"{allowed}, while the GPU had {size_of(free)} free."
    if limit is not None and usage.in_use + asked > limit:
        allowed = f"the {size_of(limit)} that the memory fraction allows"
        return (
            "capacity",
            f"With {size_of(usage.in_use)} in use, it fits neither {allowed} nor the {size_of(free)} that was free.",
        )
    if isinstance(failure.driver.free, str):
        return "capacity", "The cache was too small for it, and the snapshot does not say what the GPU had free."
    return _shortage(failure, asked - free - usage.unused)


def held_by_others(failure: Failure) -> int:
    """Gives what other processes held, counting what probably is theirs where NVML cannot tell."""
    split, used = split_outside(failure.usage.reserved, failure.driver), failure.driver.used
    if not isinstance(split, str):
        return split.others + max(0, split.unowned - _LARGEST_UNOWNED_BYTES)
    return max(0, int(used - failure.usage.reserved - _LARGEST_CONTEXT_BYTES)) if isinstance(used, int) else 0
