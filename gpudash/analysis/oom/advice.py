"""Ranks the remedies for an OOM: first those that are enough, and among those the least trouble first."""

import math

from gpudash.analysis.oom.budget import Budget, has_more_passes, is_training
from gpudash.analysis.oom.cause import held_by_others
from gpudash.analysis.oom.remedies import FINDERS
from gpudash.analysis.oom.remedies.remedy import Problem, Remedy
from gpudash.model.oom import Advice
from gpudash.model.units import format_bytes as size_of

_MOST_ADVICE = 4
_LEAST_SAVED_SHARE = 0.02  # of what the process could have
_LEAST_SHARE_OF_SHORTFALL = 0.1
_SIZES = ("batch_size", "batch_share", "sequence_length")
_FULL_SHARE = 0.9
_ABSURD_MULTIPLE = 64
_CHECK_SHAPE = "This one tensor would not fit even with nothing else allocated. Check its shape, or split it."
_NO_EVIDENCE = "See whether all that is held is still needed. In the running process, gpudash.holders() names it."


def _verdict(after: Budget, *, is_in_step: bool) -> tuple[bool | None, str]:
    if after.fits:
        return True, ", which should be enough" if is_in_step else ", which should be enough for this request"
    if after.cannot_fit:
        return False, ", which is not enough alone"
    return None, ", which may be just enough" if after.may_fit else ", which is unlikely to be enough alone"


def _can_foresee(problem: Problem) -> bool:
    """Gives whether the run's peak can be estimated well enough to say that a change is enough."""
    failure = problem.failure
    if isinstance(failure.occupants, str) or not failure.occupants.is_complete or failure.situation.is_being_built:
        return False
    is_in_compiled_pass = failure.situation.is_compiled and failure.situation.phase == "forward"
    return bool(problem.growth) or not (has_more_passes(failure) or is_in_compiled_pass)


def _advice(remedy: Remedy, before: Budget, problem: Problem) -> Advice:
    after, is_in_step = remedy.apply(before), bool(problem.failure.situation.phase)
    saves, verb = round(before.shortfall - after.shortfall), "gains" if after.available > before.available else "saves"
    is_enough, verdict = _verdict(after, is_in_step=is_in_step) if _can_foresee(problem) else (None, "")
    setting, value = remedy.setting or (None, None)
    effect = f"That {verb} about {size_of(saves)}{verdict}."
    if remedy.replayed_spare is not None:
        # A replay ends at the failure, so only the estimate of the step can speak of the rest, and only against it.
        is_enough = False if is_enough is False else None
        rest = (
            "A whole step is estimated not to fit even so."
            if is_enough is False
            else "What came after it cannot be replayed."
        )
        spare = size_of(remedy.replayed_spare)
        effect = f"A replay of the history shows that this request would have fitted, with {spare} to spare. {rest}"
    return Advice(
        text=f"{remedy.text} {effect}",
        setting=setting,
        value=value,
        saves_bytes=saves,
        is_enough=is_enough,
        changes=remedy.changes,
    )


def _matters(remedy: Remedy, before: Budget) -> bool:
    after = remedy.apply(before)
    if after.growing:  # it would only put the failure off
        return False
    least = max(_LEAST_SAVED_SHARE * before.available, _LEAST_SHARE_OF_SHORTFALL * before.shortfall)
    return before.shortfall - after.shortfall >= (1 if after.fits else least)


def _applied(remedies: list[Remedy], budget: Budget) -> Budget:
    for remedy in remedies:
        budget = remedy.apply(budget)
    return budget


def _combination(problem: Problem, budget: Budget, first: list[Remedy]) -> list[Remedy] | None:
    """Adds to `first` the least troublesome remedies that make it enough, or gives `None` if all of them do not."""
    budget, chosen = _applied(first, budget), list[Remedy]()
    for finder in FINDERS:
        found = finder(problem, _applied(chosen, budget))
        chosen += [each for each in found if not any(each.changes == other.changes for other in first)]
        if _applied(chosen, budget).fits:
            break
    else:
        return None
    for remedy in reversed(list(chosen)):
        if _applied(fewer := [each for each in chosen if each is not remedy], budget).fits:
            chosen = fewer
    # A size was chosen before the later remedies were known, so it may be smaller than it need be.
    for index, remedy in enumerate(chosen):
        rest = _applied(chosen[:index] + chosen[index + 1 :], budget)
        again = (each for finder in FINDERS for each in finder(problem, rest))
        chosen[index] = next((each for each in again if _is_resized(each, remedy) and each.apply(rest).fits), remedy)
    return [*first, *chosen]


def _is_resized(new: Remedy, old: Remedy) -> bool:
    return any(key in new.changes and key in old.changes for key in _SIZES)


def _together(remedies: list[Remedy]) -> Remedy:
    if len(remedies) == 1:
        return remedies[0]
    text = f"No one change is sure to be enough, so make these {len(remedies)} together. " + " ".join(
        each.text for each in remedies
    )
    changes = {key: value for each in remedies for key, value in each.changes.items()}
    return Remedy(text, changes, lambda budget: _applied(remedies, budget))


def _nothing_will_do(problem: Problem, budget: Budget) -> Advice | None:
    """Says so only if the sizes that are known, and not estimated, are too large even after every remedy."""
    least = _applied([each for finder in FINDERS for each in finder(problem, budget)], budget)
    is_full = least.weights + least.gradients + least.state > _FULL_SHARE * least.available
    if least.fits or not is_full or not problem.failure.situation.model:
        return None
    size = budget.weights + budget.gradients + budget.state
    what = "its weights, gradients and optimizer state" if budget.state else "its weights and gradients"
    ways = "Shard it with FSDP, or train only a small part of it, as LoRA does"
    if not is_training(problem.failure):
        what, size, ways = (
            "its weights",
            budget.weights,
            'Quantize it, or spread it over GPUs and the CPU with device_map="auto"',
        )
    gpus = max(2, math.ceil(size / least.available))
    text = (
        f"Nothing on this GPU will do for this model as it is: {what} alone take {size_of(size)}, "
        f"which needs at least {gpus} such GPUs. {ways}."
    )
    return Advice(text=text, is_enough=False)


def _ranked(problem: Problem, budget: Budget) -> list[Remedy]:
    useful = [each for finder in FINDERS for each in finder(problem, budget) if _matters(each, budget)]
    enough = [each for each in useful if each.apply(budget).fits]
    partial = sorted((each for each in useful if each not in enough), key=lambda each: each.apply(budget).shortfall)
    if enough:  # a size that is not enough has been cut to its least, which nobody would choose
        partial = [each for each in partial if each.changes.keys().isdisjoint(_SIZES)]
    # What was in the way and is no part of the run goes first, even if the run could be shrunk to fit beside it.
    obstacle = next((each for each in useful if each.clears_the_way), None)
    if obstacle and obstacle.apply(budget).may_fit:
        return [obstacle, *(each for each in (*enough, *partial) if each is not obstacle)]
    if (obstacle or not enough) and (several := _combination(problem, budget, [obstacle] if obstacle else [])):
        keys = {key for each in several for key in each.changes}
        return [_together(several), *enough, *(each for each in partial if keys.isdisjoint(each.changes))]
    return [*enough, *partial]


def rank(problem: Problem, budget: Budget) -> list[Advice]:
    failure = problem.failure
    check_shape = Advice(text=_CHECK_SHAPE, changes={"check_shape": True})
    whole = failure.usage.reserved + failure.free + held_by_others(failure)
    is_oversized = failure.requested > whole and problem.cause == "capacity"
    if is_oversized and failure.requested > _ABSURD_MULTIPLE * whole:
        return [check_shape]
    if verdict := _nothing_will_do(problem, budget):
        return [verdict]
    ranked = _ranked(problem, budget)[:_MOST_ADVICE]
    if is_oversized and not (ranked and ranked[0].apply(budget).may_fit):
        return [check_shape]
    return [_advice(each, budget, problem) for each in ranked] or [_last_resort(problem)]


def _last_resort(problem: Problem) -> Advice:
    failure = problem.failure
    if 2 * sum(each.holder.size_bytes for each in failure.holders) <= failure.usage.in_use:
        return Advice(text=_NO_EVIDENCE)
    return Advice(
        text="Nothing here is spare, as far as can be told. Work on smaller pieces at a time, or use a larger GPU."
    )
