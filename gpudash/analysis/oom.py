"""Says why an allocation failed, and what would help."""

from dataclasses import dataclass

from gpudash.analysis.breakdown import Driver, Usage, breakdown, split_outside
from gpudash.model.accounts import Advice, Cause, OomReport
from gpudash.model.snapshot import Frame
from gpudash.model.units import GIB
from gpudash.model.units import format_bytes as size_of

_LARGEST_CONTEXT_BYTES = 1.5 * GIB  # with its libraries; what is outside the allocator beyond that is likely others'


@dataclass(frozen=True, kw_only=True)
class Failure:
    time: float | None
    device: int
    requested: int
    usage: Usage
    driver: Driver
    limit: int | None
    """What the memory fraction allows, if it is known to be set."""
    is_expandable: bool
    line: str | None
    stack: tuple[Frame, ...]
    count: int = 1

    @property
    def free(self) -> int:
        return self.driver.free if isinstance(self.driver.free, int) else 0


def _fragmentation(failure: Failure, room: int) -> str:
    usage = failure.usage
    where = f", {size_of(usage.private_free)} of it in private pools," if usage.private_free else ""
    return (
        f"{size_of(usage.unused)} was cached and unused{where} and {size_of(room)} more could be had. "
        "That is enough, but no single piece that this stream may use was large enough."
    )


def _cause(failure: Failure) -> tuple[Cause, str]:
    usage, asked, free, limit = failure.usage, failure.requested, failure.free, failure.limit
    room = free if limit is None else max(0, min(free, limit - usage.reserved))
    if asked <= free and limit is None and isinstance(failure.driver.total, str):
        return "memory_fraction", f"The GPU had {size_of(free)} free, so probably a memory fraction was set."
    if room < asked <= room + usage.unused:
        return "fragmentation", _fragmentation(failure, room)
    if limit is not None and room < asked <= free + usage.unused:
        allowed = f"The memory fraction allows {size_of(limit)}, of which {size_of(usage.reserved)} was reserved"
        return "memory_fraction", f"{allowed}, while the GPU had {size_of(free)} free."
    return _shortage(failure, asked - free - usage.unused)


def _shortage(failure: Failure, short: int) -> tuple[Cause, str]:
    usage, driver = failure.usage, failure.driver
    if short <= 0:
        return "capacity", (
            f"The driver refused it, though {size_of(failure.free)} was free just afterwards. It keeps a margin, "
            "and another process may have had the memory for a moment."
        )
    facts = f"{size_of(usage.reserved - usage.unused)} was in use here and the GPU had {size_of(failure.free)} free"
    split = split_outside(usage.reserved, driver)
    if not isinstance(split, str):
        if split[1] >= short:
            return "other_processes", f"Other processes held {size_of(split[1])}. Without them it would have fitted."
        return "capacity", f"{facts}. Even with the GPU to itself, it lacked {size_of(short - split[1])}."
    if isinstance(driver.used, int) and driver.used - usage.reserved - _LARGEST_CONTEXT_BYTES >= short:
        outside = f"{size_of(driver.used - usage.reserved)} was used outside this allocator"
        return "other_processes", f"{outside}, probably by other processes. That is not certain: {split}."
    return "capacity", f"{facts}, so it lacked {size_of(short)}. What other processes held is not known."


def _for_fragmentation(failure: Failure) -> list[Advice]:
    advice = []
    if failure.usage.private_free * 2 >= failure.usage.unused:
        text = "Private pools lend nothing out. Delete the graphs that are done with, or let them share one pool."
        advice.append(Advice(text=text))
    elif not failure.is_expandable:
        text = "Turn on expandable segments, which give back free pages. They apply to what is allocated from then on."
        advice.append(Advice(text=text, setting="allocator.expandable_segments", value=True))
    if failure.usage.pins:
        advice.append(
            Advice(text="Free what pins a segment, or allocate long-lived tensors before large passing ones.")
        )
    return [*advice, Advice(text="Keep sizes alike from step to step, or run the largest batch first.")]


def _for_capacity(failure: Failure) -> list[Advice]:
    if isinstance(total := failure.driver.total, int) and failure.requested > total:
        return [Advice(text=f"This one tensor is larger than the whole GPU ({size_of(total)}). Check its shape.")]
    less = "Use a smaller batch with gradient accumulation, mixed precision, or activation checkpointing."
    advice = [Advice(text=less), Advice(text="For inference, run under torch.inference_mode().")]
    if failure.usage.allocated >= failure.requested - failure.free - failure.usage.unused:
        advice.insert(0, Advice(text="See whether all that is held is still needed: gpudash.holders() names it."))
    return advice


def _advice(cause: Cause, failure: Failure) -> list[Advice]:
    lift = Advice(text="Lift the memory fraction, if the GPU is yours.", setting="allocator.memory_fraction", value=1.0)
    match cause:
        case "memory_fraction":
            return [lift]
        case "fragmentation":
            return _for_fragmentation(failure) + [lift] * (
                failure.limit is not None and failure.requested <= failure.free
            )
        case "other_processes":
            text = "End the other processes, such as idle notebooks, or use another GPU. `gpudash status` lists them."
            return [Advice(text=text)]
    return _for_capacity(failure)


def explain(failure: Failure) -> OomReport:
    (cause, explanation), usage = _cause(failure), failure.usage
    missing = {"largest_free_block_bytes": str(usage.cache_parts)} if usage.largest_free is None else {}
    missing |= {"line": "no stack was recorded"} if failure.line is None else {}
    missing |= {"time": "the snapshot has no times"} if failure.time is None else {}
    return OomReport(
        time=failure.time,
        device=failure.device,
        requested_bytes=failure.requested,
        cause=cause,
        explanation=explanation,
        line=failure.line,
        stack=failure.stack,
        breakdown=breakdown(failure.device, usage, failure.driver),
        largest_free_block_bytes=usage.largest_free,
        pins=usage.pins if cause == "fragmentation" else (),
        advice=tuple(_advice(cause, failure)),
        count=failure.count,
        missing=missing,
    )
