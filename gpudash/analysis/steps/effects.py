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

from gpudash.analysis.steps.outliers import PAUSES
from gpudash.model.steps import SettingEffect, StepBatch
from gpudash.model.units import format_bytes, format_duration

FEWEST_STEPS = 16
_BLOCKS = 8
_SIDE_SECONDS, _SIDE_STEPS = 30, 3 * FEWEST_STEPS
"""A side is complete once it has both."""
_WARM_UP_STEPS, _WARM_UP_RATIO = 2, 1.3
_PAUSE_RATIO, _MOST_UNEXPLAINED_PAUSES = 3, 2
_T_OF_THE_DIFFERENCE = 3.0  # Student's, for 99% with two sides of eight blocks
_T_OF_THE_JUMP, _T_OF_AN_EARLY_JUMP = 2.5, 3.5  # an outcome that is not final is looked at again and again
_LEAST_CHANGE = 0.02


class Side(NamedTuple):
    """The steps on one side of a change, without the pauses whose cause is known."""

    seconds: list[float]
    reserved_bytes: int | None

    @property
    def is_complete(self) -> bool:
        return len(self.seconds) >= _SIDE_STEPS and sum(self.seconds) >= _SIDE_SECONDS


def side_of(batches: Sequence[StepBatch], start: float, end: float, *, is_before: bool) -> Side:
    """Gives the steps that lie wholly between two times. It takes those nearest the change, up to a full side."""
    pieces, reserved, count, total = [], [], 0, 0.0
    for batch in reversed(batches) if is_before else batches:
        if batch.start_time >= end or batch.end_time <= start:
            continue
        starts = itertools.accumulate(batch.microseconds, initial=0)
        first, last = (1e6 * (moment - batch.start_time) for moment in (start, end))
        piece = [
            length / 1e6
            for place, (begin, length) in enumerate(zip(starts, batch.microseconds, strict=False))
            if first <= begin and begin + length <= last and batch.causes.get(place) not in PAUSES
        ]
        pieces.append(piece)
        reserved += [batch.reserved_bytes] * (batch.end_time <= end and batch.reserved_bytes is not None)
        count, total = count + len(piece), total + sum(piece)
        if count >= _SIDE_STEPS and total >= _SIDE_SECONDS:
            break
    seconds = list(itertools.chain.from_iterable(reversed(pieces) if is_before else pieces))
    return Side(seconds, reserved[0 if is_before else -1] if reserved else None)


def _steady(seconds: Sequence[float]) -> list[float]:
    """Leaves out the warm-up at the start, and a pause or two."""
    if len(seconds) <= _WARM_UP_STEPS:
        return []
    median = statistics.median(seconds)
    warm = list(itertools.dropwhile(lambda each: each > _WARM_UP_RATIO * median, seconds[_WARM_UP_STEPS:]))
    longest_kept = max([_PAUSE_RATIO * median, *sorted(warm)[:-_MOST_UNEXPLAINED_PAUSES][-1:]])
    return [each for each in warm if each <= longest_kept]


def _blocks(seconds: Sequence[float]) -> list[float]:
    """Gives the logarithm of each block's mean. A median would miss a loader that stalls on every fourth step."""
    edges = [len(seconds) * each // _BLOCKS for each in range(_BLOCKS + 1)]
    return [math.log(statistics.fmean(seconds[first:end])) for first, end in itertools.pairwise(edges)]


def _saving(before: Sequence[float], after: Sequence[float], least_jump: float) -> tuple[float, float, float] | None:
    """Gives the share of a step's time that was saved, with its interval, or `None` if it could be chance."""
    old, new = _blocks(before), _blocks(after)
    change = math.log(statistics.fmean(after) / statistics.fmean(before))
    scatter = sum((each - mean) ** 2 for side in (old, new) for mean in [statistics.fmean(side)] for each in side)
    error = _T_OF_THE_DIFFERENCE * math.sqrt(scatter / (_BLOCKS - 1) / _BLOCKS)
    moves = [later - earlier for side in (old, new) for earlier, later in itertools.pairwise(side)]
    usual_move = math.sqrt(statistics.fmean(each**2 for each in moves))
    jump = math.copysign(1, change) * (new[0] - old[-1])
    if abs(change) <= max(error, _LEAST_CHANGE) or jump <= least_jump * usual_move:
        return None
    return 1 - math.exp(change), 1 - math.exp(change + error), 1 - math.exp(change - error)


def judge(effect: SettingEffect, before: Side, after: Side, *, is_final: bool) -> SettingEffect:
    """Fills in an effect. `is_final` says that no more steps will be added to the side after the change."""
    old, new = _steady(before.seconds), _steady(after.seconds)
    if len(old) < FEWEST_STEPS or (len(new) < FEWEST_STEPS and is_final):
        side = "before" if len(old) < FEWEST_STEPS else "after"
        return replace(effect, text=f"not measured, since fewer than {FEWEST_STEPS} steady steps ran {side} it")
    if len(new) < FEWEST_STEPS:
        return replace(effect, text=f"being measured, with {len(new)} of {FEWEST_STEPS} steady steps so far")
    if saving := _saving(old, new, _T_OF_THE_JUMP if is_final else _T_OF_AN_EARLY_JUMP):
        size, *interval = (round(100 * abs(each)) for each in saving)
        effect = replace(effect, outcome="faster" if saving[0] > 0 else "slower")
        text = f"{size}% {effect.outcome} ({min(interval)} to {max(interval)})"
    else:
        effect, text = replace(effect, outcome="no measurable change"), "no measurable change"
    old_mean, new_mean = statistics.fmean(old), statistics.fmean(new)
    text += f": a step took {format_duration(old_mean)} before and {format_duration(new_mean)} after"
    if before.reserved_bytes is not None and after.reserved_bytes is not None:
        sizes = dict.fromkeys(map(format_bytes, (before.reserved_bytes, after.reserved_bytes)))
        text += f", and reserved memory {'went from' if len(sizes) > 1 else 'stayed at'} {' to '.join(sizes)}"
    return replace(
        effect,
        text=text,
        before_seconds=old_mean,
        after_seconds=new_mean,
        before_reserved_bytes=before.reserved_bytes,
        after_reserved_bytes=after.reserved_bytes,
    )
