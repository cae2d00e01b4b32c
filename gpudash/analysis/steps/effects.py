"""Says whether a change of settings made the steps faster, from the steps before it and after it.

Unlike `compare()`, this cannot run both sides in turn, and step times drift by themselves. So each side is cut into
blocks, and a change is claimed only if the two sides differ by more than their blocks scatter, and if the time jumped
at the change by more than it does from one block to the next.
"""

import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from gpudash.model.steps import SettingEffect, StepBatch
from gpudash.model.units import format_bytes, format_duration

FEWEST_STEPS = 16
_BLOCKS = 8
_SIDE_MICROSECONDS, _SIDE_STEPS, _MOST_STEPS = 30_000_000, 3 * FEWEST_STEPS, 10_000
_WARM_UP_STEPS, _WARM_UP_RATIO = 2, 1.3
_BURST_RATIO = 1.5
_T_OF_THE_DIFFERENCE = 3.0  # Student's, for 99% with two sides of eight blocks
_T_OF_THE_JUMP, _T_OF_AN_EARLY_JUMP = 2.5, 3.5  # an outcome that is not final is looked at again and again
_LEAST_CHANGE, _STRIKING_CHANGE = 0.02, 0.1


class Side(NamedTuple):
    """The steps on one side of a change, without those that had a pause."""

    microseconds: list[int]
    reserved_bytes: int | None
    parameter_counts: set[int]
    loops: set[int]

    @property
    def is_complete(self) -> bool:
        return _is_enough(len(self.microseconds), sum(self.microseconds))


def _is_enough(count: int, microseconds: int) -> bool:
    return count >= _MOST_STEPS or (count >= _SIDE_STEPS and microseconds >= _SIDE_MICROSECONDS)


def _between(batch: StepBatch, start: float, end: float) -> list[int]:
    if start <= batch.start_time and batch.end_time <= end and not batch.pauses:
        return batch.microseconds
    begins, pauses = itertools.accumulate(batch.microseconds, initial=0), set(batch.pauses)
    first, last = (1e6 * (moment - batch.start_time) for moment in (start, end))
    return [
        length
        for place, (begin, length) in enumerate(zip(begins, batch.microseconds, strict=False))
        if first <= begin and begin + length <= last and place not in pauses
    ]


def side_of(batches: Sequence[StepBatch], start: float, end: float, *, is_before: bool) -> Side:
    """Gives the steps that lie wholly between two times. It takes those nearest the change, up to a full side."""
    taken: list[tuple[StepBatch, list[int]]] = []
    count = total = 0
    for batch in reversed(batches) if is_before else batches:
        if batch.start_time < end and batch.end_time > start and (piece := _between(batch, start, end)):
            taken.append((batch, piece))
            count, total = count + len(piece), total + sum(piece)
            if _is_enough(count, total):
                break
    taken.sort(key=lambda each: each[0].start_time)
    reserved = [batch.reserved_bytes for batch, _ in taken if batch.end_time <= end]
    steps = list(itertools.chain.from_iterable(piece for _, piece in taken))
    return Side(
        steps,
        reserved[-1] if reserved else None,
        {batch.parameter_count for batch, _ in taken},
        {batch.loop for batch, _ in taken},
    )


def _without_warm_up(microseconds: Sequence[int]) -> list[int]:
    later = microseconds[_WARM_UP_STEPS:]
    limit = _WARM_UP_RATIO * statistics.median(later) if later else 0
    return list(itertools.dropwhile(lambda each: each > limit, later))


def _blocks(steps: Sequence[int]) -> list[Sequence[int]]:
    """Cuts steps into blocks, or gives none if there are too few.

    Some loops go in bursts: the host runs ahead of the GPU or the loader, and one long step then pays for the short
    ones. Those are cut only after a long step.
    """
    if len(steps) < FEWEST_STEPS:
        return []
    limit = _BURST_RATIO * statistics.fmean(steps)
    long = [place for place, each in enumerate(steps) if each > limit]
    goes_in_bursts = 2 * sum(steps[place] for place in long) > sum(steps)
    cuts = [place + 1 for place in long] if goes_in_bursts else range(len(steps) + 1)
    if len(cuts) <= _BLOCKS:
        return []
    edges = [cuts[(len(cuts) - 1) * each // _BLOCKS] for each in range(_BLOCKS + 1)]
    return [steps[first:end] for first, end in itertools.pairwise(edges)]


def _mean_seconds(blocks: Sequence[Sequence[int]]) -> float:
    return sum(map(sum, blocks)) / sum(map(len, blocks)) / 1e6


def _error(
    before: Sequence[Sequence[int]], after: Sequence[Sequence[int]], change: float, least_jump: float
) -> float | None:
    """Gives the error of a change, both as logarithms, or `None` if the change could be chance."""
    old, new = ([math.log(statistics.fmean(block)) for block in side] for side in (before, after))
    error = _T_OF_THE_DIFFERENCE * math.sqrt((statistics.variance(old) + statistics.variance(new)) / _BLOCKS)
    moves = [later - earlier for side in (old, new) for earlier, later in itertools.pairwise(side)]
    usual_move = math.sqrt(statistics.fmean(each**2 for each in moves))
    jump = math.copysign(1, change) * (new[0] - old[-1])
    return error if abs(change) > max(error, _LEAST_CHANGE) and jump > least_jump * usual_move else None


def _memory_words(before: Side, after: Side) -> str:
    if before.reserved_bytes is None or after.reserved_bytes is None:
        return ""
    old, new = format_bytes(before.reserved_bytes), format_bytes(after.reserved_bytes)
    return f", and reserved memory stayed at {old}" if old == new else f", and reserved memory went from {old} to {new}"


def judge(effect: SettingEffect, before: Side, after: Side, *, is_final: bool) -> SettingEffect:
    """Gives an effect with its figures. `is_final` says that no more steps will be added after the change."""
    old, new = (_blocks(_without_warm_up(side.microseconds)) for side in (before, after))
    if len(before.parameter_counts | after.parameter_counts) > 1:
        return replace(effect, text="not measured, since the steps around it trained different models")
    if not old:
        return replace(effect, text="not measured, since too few steps ran before it")
    if not new:
        return replace(
            effect,
            text="not measured, since too few steps ran after it"
            if is_final
            else "not measured yet, since too few steps have run after it",
        )
    old_mean, new_mean = _mean_seconds(old), _mean_seconds(new)
    change = math.log(new_mean / old_mean)
    error = _error(old, new, change, _T_OF_THE_JUMP if is_final else _T_OF_AN_EARLY_JUMP)
    if error is None:
        effect = replace(effect, outcome="no measurable change")
        text = (
            f"{effect.outcome}, since the steps vary too much to tell"
            if abs(change) > _STRIKING_CHANGE
            else effect.outcome
        )
    else:
        effect = replace(effect, outcome="faster" if change < 0 else "slower")
        size, *interval = (round(100 * abs(math.expm1(each))) for each in (change, change - error, change + error))
        text = f"{size}% {effect.outcome} ({min(interval)} to {max(interval)})"
    times = f"a step took {format_duration(old_mean)} before and {format_duration(new_mean)} after"
    caveat = " (in two separate loops)" if before.loops.isdisjoint(after.loops) else ""
    return replace(
        effect,
        text=f"{text}: {times}{caveat}{_memory_words(before, after)}",
        before_seconds=old_mean,
        after_seconds=new_mean,
        before_reserved_bytes=before.reserved_bytes,
        after_reserved_bytes=after.reserved_bytes,
    )
