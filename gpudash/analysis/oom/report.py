"""Turns the evidence about an OOM into its report."""

from collections.abc import Mapping

from gpudash.analysis.breakdown import breakdown
from gpudash.analysis.oom import advice, budget, cause, growth
from gpudash.analysis.oom.failure import Failure
from gpudash.analysis.oom.remedies.remedy import Problem
from gpudash.model.oom import USES, OomDiagnosis
from gpudash.model.units import format_bytes as size_of

_MOST_HOLDERS = 5
_LEAST_HOLDER_SHARE = 0.01
_CLIMBING = "Allocated memory had been climbing steadily."
_WHEN = {
    "loading": "while the model was being loaded",
    "forward": "in the forward pass",
    "backward": "in the backward pass",
    "optimizer": "in the optimizer's step",
    "inference": "during inference",
}


def _place(failure: Failure) -> str | None:
    situation, library = failure.situation, failure.library_line
    inside = f"module {situation.module} ({situation.operation})" if situation.module else situation.operation
    if situation.module and situation.model_name:
        inside = f"{inside} of {situation.model_name}"
    is_telling = library and not library.startswith("torch/autograd/")  # every backward pass is there
    parts = [_WHEN.get(situation.phase or ""), inside and f"in {inside}", f"at {library}" if is_telling else None]
    return f"It failed {', '.join(filter(None, parts))}." if any(parts) else None


def _outlook(failure: Failure, coming: Mapping[str, int], needed: int, estimate: budget.Budget) -> list[str]:
    """Says how far off the run was, since the shortfall of one request can make any failure look like a near miss."""
    sizes = " and ".join(f"{size_of(size)} of {USES[use]}" for use, size in coming.items())
    sentences, available = [f"Still to come: {sizes}."] if coming else [], size_of(failure.available)
    if failure.situation.is_being_built:
        sentences.append("The model was not finished, so more weights were to come.")
    elif estimate.growing:
        sentences.append("It would have needed more with each step.")
    elif budget.has_more_passes(failure):
        sentences.append("The step has several forward passes, so how much more it needs cannot be told.")
    elif failure.situation.model and estimate.peak > max(1.1 * needed, failure.available):
        sentences.append(f"A whole step would take roughly {size_of(estimate.peak)}, and it can have {available}.")
    elif coming and needed > failure.available:
        sentences.append(f"So the run needs at least {size_of(needed)}, and it can have {available}.")
    return sentences


def _needed(failure: Failure, coming: Mapping[str, int]) -> int:
    """Gives a lower bound. Activations are gone by the time that the gradients, the state or the cache is all there."""
    now, uses = failure.usage.in_use, budget.uses_of(failure)
    passing = uses["activations"] if failure.situation.is_in_a_pass else 0
    return max(now + failure.requested, now - passing + sum(coming.values()))


def _missing(failure: Failure, found: growth.Accumulation | None) -> dict[str, str]:
    situation, occupants = failure.situation, failure.occupants
    reasons = {
        "largest_free_block_bytes": failure.usage.largest_free is None and str(failure.usage.cache_parts),
        "line": failure.line is None and "no stack was recorded",
        "time": failure.time is None and "it was not recorded",
        "phase": situation.phase is None and "it failed outside any model or optimizer",
        "module": situation.module is None and "no module of a known model is seen to have been running",
        "library_line": failure.library_line is None and "it failed in no library's Python code",
        "bytes_by_use": isinstance(occupants, str) and occupants,
        "growth": not found and not failure.holders and "the holders are not known",
        "bytes_to_come": situation.model is None and "no model was found",
    }
    return {name: reason for name, reason in reasons.items() if reason}


def explain(failure: Failure) -> OomDiagnosis:
    situation, usage, found = failure.situation, failure.usage, growth.find(failure)
    occupants = None if isinstance(failure.occupants, str) else failure.occupants
    estimate, coming = budget.estimate(failure, found), budget.to_come(failure)
    is_growing = bool(found) or growth.is_concatenating(situation)
    why, figures = cause.find(failure, needs_more=is_growing or estimate.scaled(working=0.5).shortfall > 0)
    needed = _needed(failure, coming)
    climbing = _CLIMBING if situation.had_been_climbing and situation.phase != "loading" else ""
    holders = [each.holder for each in failure.holders if each.holder.size_bytes >= _LEAST_HOLDER_SHARE * usage.in_use]
    return OomDiagnosis(
        time=failure.time,
        device=failure.device,
        requested_bytes=failure.requested,
        cause=why,
        explanation=" ".join(
            filter(None, [str(found or climbing), figures, *_outlook(failure, coming, needed, estimate)])
        ),
        line=failure.line,
        stack=failure.stack,
        breakdown=breakdown(failure.device, usage, failure.driver),
        largest_free_block_bytes=usage.largest_free,
        pins=usage.pins if why == "fragmentation" else (),
        advice=tuple(advice.rank(Problem(failure, why, found), budget.with_gaps(estimate, failure, why))),
        phase=situation.phase,
        module=situation.module,
        library_line=failure.library_line,
        bytes_by_use=dict(occupants.bytes_by_use) if occupants else None,
        holders=tuple(holders[:_MOST_HOLDERS]),
        in_force=situation.in_force,
        growth=found and found.holder,
        bytes_to_come=coming if situation.model else None,
        available_bytes=failure.available,
        needed_bytes=needed,
        place=_place(failure),
        note=occupants.note if occupants else None,
        missing=_missing(failure, found),
    )
