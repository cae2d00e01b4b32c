"""Says why an allocation failed, and what would help."""

from dataclasses import dataclass
from typing import NamedTuple

from gpudash.analysis.breakdown import DriverFigures, Usage, breakdown, split_outside
from gpudash.model.memory_usage import Advice, Cause, OomDiagnosis
from gpudash.model.snapshot import Frame
from gpudash.model.units import GIB
from gpudash.model.units import format_bytes as size_of

_LARGEST_CONTEXT_BYTES = 1.5 * GIB  # with its libraries; what is outside the allocator beyond that is likely others'
_LARGEST_UNOWNED_BYTES = GIB  # several times what a card keeps for itself
_FULL_SHARE = 0.9  # gaps under a tenth are normal, and a step that got this far would soon have failed anyway


class Circumstances(NamedTuple):
    """The state of torch on the thread that failed. The defaults stand for not known."""

    is_expandable: bool = False
    can_expand: bool = True
    """Whether the GPU supports expandable segments."""
    records_gradients: bool = True
    is_autocast: bool = False
    has_stored_traceback: bool = False
    """An earlier exception's, with GPU tensors among its locals."""


@dataclass(frozen=True, kw_only=True)
class Failure:
    """All that is known of one failed allocation."""

    time: float | None
    device: int
    requested: int
    usage: Usage
    driver: DriverFigures
    limit: int | None
    """What the memory fraction allows, if it is known to be set."""
    circumstances: Circumstances
    line: str | None
    stack: tuple[Frame, ...]

    @property
    def free(self) -> int:
        return self.driver.free if isinstance(self.driver.free, int) else 0

    @property
    def is_capped(self) -> bool:
        """Whether a memory fraction is set, and the GPU itself had room."""
        return self.limit is not None and self.requested <= self.free


def _nearly_full(failure: Failure, room: int) -> tuple[Cause, str]:
    usage = failure.usage
    cause, why = _shortage(failure, failure.requested - room)
    if cause == "other_processes" and not failure.is_capped:
        return cause, why
    return "memory_fraction" if failure.is_capped else "capacity", (
        f"{size_of(usage.in_use)} was in use, {usage.in_use / (usage.reserved + room):.0%} of all that could be had. "
        f"The other {size_of(usage.unused + room)} was in pieces that it could not use."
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


def _cause(failure: Failure) -> tuple[Cause, str]:
    usage, asked, free, limit = failure.usage, failure.requested, failure.free, failure.limit
    room = free if limit is None else max(0, min(free, limit - usage.reserved))
    if asked <= free and limit is None and isinstance(failure.driver.total, str):
        return "memory_fraction", f"The GPU had {size_of(free)} free, so probably a memory fraction was set."
    if room < asked <= room + usage.unused:
        is_nearly_full = usage.in_use > _FULL_SHARE * (usage.reserved + room)
        return (_nearly_full if is_nearly_full else _fragmentation)(failure, room)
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


def _shortage(failure: Failure, short: int) -> tuple[Cause, str]:
    usage, driver = failure.usage, failure.driver
    if short <= 0:
        return "capacity", (
            f"The driver refused it, though {size_of(failure.free)} was free just afterwards. It keeps a margin, "
            "and another process may have had the memory for a moment."
        )
    facts = f"{size_of(usage.in_use)} was in use here and the GPU had {size_of(failure.free)} free"
    split = split_outside(usage.reserved, driver)
    if not isinstance(split, str):
        if split.others >= short:
            held = f"Other processes held {size_of(split.others)}"
            return "other_processes", f"{held}. Without them it would have fitted."
        if split.unowned > _LARGEST_UNOWNED_BYTES and split.others + split.unowned - _LARGEST_UNOWNED_BYTES >= short:
            unlisted = f"{size_of(split.unowned)} was used by no process that NVML lists, probably in another container"
            return "other_processes", f"{unlisted}. That is not certain: this process cannot see them."
        return "capacity", f"{facts}. Even with the GPU to itself, it lacked {size_of(short - split.others)}."
    if isinstance(driver.used, int) and driver.used - usage.reserved - _LARGEST_CONTEXT_BYTES >= short:
        outside = f"{size_of(driver.used - usage.reserved)} was used outside this allocator"
        return "other_processes", f"{outside}, probably by other processes. That is not certain: {split}."
    return "capacity", f"{facts}, so it lacked {size_of(short)}. What other processes held is not known."


def _expand(failure: Failure, purpose: str) -> list[Advice]:
    text = f"{purpose}, turn on expandable segments. The segments that exist now stay as they are."
    advice = Advice(text=text, setting="allocator.expandable_segments", value=True)
    return [advice] if failure.circumstances.can_expand and not failure.circumstances.is_expandable else []


def _for_fragmentation(failure: Failure) -> list[Advice]:
    usage, texts = failure.usage, []
    if usage.private_free * 2 >= usage.unused:
        return [Advice(text="Private pools lend nothing out. Delete the graphs or MemPools that are done with.")]
    if usage.pins:
        texts.append(
            "Delete what keeps the segment, or move it to the CPU, call torch.cuda.empty_cache() and move it back."
        )
    if (usage.largest_free or 0) >= failure.requested:
        texts.append("A stream reuses only its own cache. Make large tensors on one stream.")
    order = Advice(text="Allocate long-lived tensors first, and keep sizes alike from step to step.")
    return [*(Advice(text=text) for text in texts), *_expand(failure, "To keep it from recurring"), order]


def _for_capacity(failure: Failure) -> list[Advice]:
    usage, state = failure.usage, failure.circumstances
    if isinstance(failure.driver.total, int) and failure.requested > failure.free + usage.reserved:
        return [
            Advice(text="This one tensor would not fit even with nothing else allocated. Check its shape, or split it.")
        ]
    held = Advice(text="See whether all that is held is still needed: gpudash.holders() names it.")
    if "/torch/optim/" in "".join(frame.filename for frame in failure.stack[:1]).replace("\\", "/"):
        text = "The optimizer ran out, so a smaller batch will not help. Try fused=True or foreach=False, an optimizer "
        return [held, Advice(text=text + "with less state, or sharding it.")]
    means = ["a smaller batch"] + ["mixed precision"] * (not state.is_autocast)
    means += ["activation checkpointing", "torch.inference_mode() if this is not training"] * state.records_gradients
    gaps = _expand(failure, f"To gain up to {size_of(usage.unused)}") if usage.unused >= failure.requested else []
    return [held, Advice(text=f"Use {', or '.join(means)}."), *gaps]


def _advice(cause: Cause, failure: Failure) -> list[Advice]:
    lift = Advice(text="Lift the memory fraction, if the GPU is yours.", setting="allocator.memory_fraction", value=1.0)
    match cause:
        case "memory_fraction":
            return [lift]
        case "fragmentation":
            return _for_fragmentation(failure) + [lift] * failure.is_capped
        case "other_processes":
            text = "End the other processes, such as idle notebooks, or use another GPU. `gpudash status` lists them."
            return [Advice(text=text)]
    return _for_capacity(failure)


def explain(failure: Failure) -> OomDiagnosis:
    (cause, explanation), usage = _cause(failure), failure.usage
    stored = (
        "An earlier exception's traceback was holding GPU tensors. Call gpudash.release_tracebacks() and try again."
    )
    first = [Advice(text=stored)] * failure.circumstances.has_stored_traceback
    missing = {"largest_free_block_bytes": str(usage.cache_parts)} if usage.largest_free is None else {}
    missing |= {"line": "no stack was recorded"} if failure.line is None else {}
    missing |= {"time": "the snapshot has no times"} if failure.time is None else {}
    return OomDiagnosis(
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
        advice=(*first, *_advice(cause, failure)),
        missing=missing,
    )
