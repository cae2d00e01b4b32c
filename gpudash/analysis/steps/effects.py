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

from gpudash.analysis.steps import blocks
from gpudash.analysis.steps.blocks import Blocks
from gpudash.model.steps import SettingEffect, StepBatch
from gpudash.model.units import format_bytes, format_duration

_SIDE_MICROSECONDS, _SIDE_STEPS, _MOST_STEPS = 30_000_000, 3 * blocks.FEWEST_STEPS, 10_000
_T_OF_THE_JUMP, _T_OF_AN_EARLY_JUMP = 2.5, 3.5  # an outcome that is not final is looked at again and again
_STRIKING_CHANGE = 0.1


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


def _error(before: Blocks, after: Blocks, change: float, least_jump: float) -> float | None:
    """Gives the error of a change, both as logarithms, or `None` if the change could be chance."""
    old, new, error = blocks.log_means(before), blocks.log_means(after), blocks.error_of_ratio(before, after)
    moves = [later - earlier for side in (old, new) for earlier, later in itertools.pairwise(side)]
    usual_move = math.sqrt(statistics.fmean(each**2 for each in moves))
    jump = math.copysign(1, change) * (new[0] - old[-1])
    return error if abs(change) > max(error, blocks.LEAST_CHANGE) and jump > least_jump * usual_move else None


def _memory_words(before: Side, after: Side) -> str:
    if before.reserved_bytes is None or after.reserved_bytes is None:
        return ""
    old, new = format_bytes(before.reserved_bytes), format_bytes(after.reserved_bytes)
    return f", and reserved memory stayed at {old}" if old == new else f", and reserved memory went from {old} to {new}"


def judge(effect: SettingEffect, before: Side, after: Side, *, is_final: bool) -> SettingEffect:
    """Gives an effect with its figures. `is_final` says that no more steps will be added after the change."""
    old, new = (blocks.cut(side.microseconds) for side in (before, after))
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
    old_mean, new_mean = blocks.mean_seconds(old), blocks.mean_seconds(new)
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
