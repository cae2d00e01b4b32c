"""Adds stack samples up by phase, by region and by line, and folds their memory into the shape of one step."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from gpudash.analysis.steps import verdict, weights
from gpudash.analysis.steps.verdict import Spent
from gpudash.model.steps import (
    PHASES,
    Activity,
    LineShare,
    ShapePoint,
    StackSample,
    StepBatch,
    TimeBreakdown,
    TimeShare,
)

FEWEST_SAMPLES = 50
_LEAST_KNOWN_SHARE = 0.2
_MOST_LINES = 12
_MOST_REGIONS = 20
_MOST_SHAPE_POINTS, _SAMPLES_PER_SHAPE_POINT = 30, 5
_NO_STREAMS = "no GPU's streams were sampled"


class _Placed(NamedTuple):
    """A stack sample with what its batch says of it."""

    microseconds: int
    activity: Activity
    sample: StackSample


def _latest(batches: Sequence[StepBatch], seconds: float) -> tuple[list[int], list[_Placed]]:
    """Gives the times, in rising order, and the samples of the steps that ended in the last seconds of these."""
    start = batches[-1].end_time - seconds
    durations: list[int] = []
    placed: list[_Placed] = []
    for batch in reversed(batches):
        times, first, end = batch.microseconds, 0, batch.start_time
        while end < start and first < len(times) and (end := end + times[first] / 1e6) < start:
            first += 1
        durations += times[first:]
        placed += [
            _Placed(times[each.step], batch.activities[each.activity], each)
            for each in batch.samples
            if each.step >= first
        ]
        if batch.start_time <= start:
            break
    return sorted(durations or batches[-1].microseconds[-1:]), placed


def _spent(placed: Sequence[_Placed], durations: Sequence[int]) -> tuple[list[Spent], bool]:
    """Gives the time of each activity, and whether the GPU's state is known for enough of it."""
    weighed = weights.of_samples([(each.microseconds, each.sample.position) for each in placed], durations)
    by_state: defaultdict[Activity, dict[bool | None, float]] = defaultdict(lambda: {True: 0.0, False: 0.0, None: 0.0})
    for each, weight in zip(placed, weighed, strict=True):
        by_state[each.activity][each.sample.is_gpu_busy] += weight
    idle, known = (
        sum(each[state] for each in by_state.values() for state in states) for states in ([False], [True, False])
    )

    def idle_part(states: dict[bool | None, float]) -> float:
        """The streams are not asked with every sample, so those with an answer speak for the others."""
        answered = states[True] + states[False]
        return states[False] / answered if answered else idle / (known or 1)

    shares = {activity: sum(states.values()) for activity, states in by_state.items()}
    spent = [Spent(activity, share, share * idle_part(by_state[activity])) for activity, share in shares.items()]
    return spent, known >= _LEAST_KNOWN_SHARE


def _figures(spent: Iterable[Spent], sample_count: int, *, knows_gpu: bool) -> dict[str, Any]:
    share, idle = (min(1.0, sum(column)) for column in zip((0.0, 0.0), *(each[1:] for each in spent), strict=True))
    # Agresti and Coull's interval for a plain count. The weights leave less to chance, so it errs on the wide side.
    middle = (share * sample_count + 2) / (sample_count + 4)
    return {
        "share": round(share, 4),
        "gpu_idle_share": round(min(idle, share), 4) if knows_gpu else None,
        "margin": round(1.96 * math.sqrt(middle * (1 - middle) / (sample_count + 4)), 3),
        "missing": {} if knows_gpu else {"gpu_idle_share": _NO_STREAMS},
    }


def _phases(spent: Sequence[Spent], sample_count: int, *, knows_gpu: bool) -> dict[str, TimeShare]:
    by_phase: dict[str, list[Spent]] = {name: [] for name in PHASES}
    by_region: defaultdict[str, list[Spent]] = defaultdict(list)
    for each in spent:
        by_phase.get(each.activity.phase, by_phase["other"]).append(each)
        for label in set(each.activity.regions):
            by_region[f"{label} (region)" if label in by_phase else label].append(each)
    largest = sorted(by_region.items(), key=lambda item: -sum(each.share for each in item[1]))[:_MOST_REGIONS]
    return {
        name: TimeShare(**_figures(members, sample_count, knows_gpu=knows_gpu), is_region=name not in by_phase)
        for name, members in [*by_phase.items(), *largest]
    }


def _lines(spent: Sequence[Spent], sample_count: int, *, knows_gpu: bool) -> tuple[LineShare, ...]:
    by_line = defaultdict(list)
    for each in spent:
        by_line[each.activity.filename, each.activity.line, each.activity.library_function].append(each)
    lines = []
    for (filename, line, function), members in by_line.items():
        main = max(members, key=lambda each: each.share).activity
        place: dict[str, Any] = {"filename": filename, "line": line, "label": main.label, "library_function": function}
        lines.append(LineShare(phase=main.phase, **(place | _figures(members, sample_count, knows_gpu=knows_gpu))))
    return tuple(sorted(lines, key=lambda each: (-(each.gpu_idle_share or 0), -each.share))[:_MOST_LINES])


def _shape(placed: Sequence[_Placed], median: float) -> tuple[ShapePoint, ...]:
    """Steps with a pause are left out, since their positions mean something else."""
    usual = [each for each in placed if each.sample.allocated_bytes is not None and each.microseconds < 1.5 * median]
    count = min(_MOST_SHAPE_POINTS, len(usual) // _SAMPLES_PER_SHAPE_POINT)
    slices = defaultdict(list)
    for each in usual if count > 3 else ():
        slices[min(count - 1, int(each.sample.position * count))].append(each)
    points = []
    for place, members in sorted(slices.items()):
        levels = sorted(each.sample.allocated_bytes or 0 for each in members)
        [(phase, _)] = Counter(each.activity.phase for each in members).most_common(1)
        points.append(
            ShapePoint(
                position=round((place + 0.5) / count, 3),
                lowest_bytes=levels[0],
                median_bytes=levels[len(levels) // 2],
                highest_bytes=levels[-1],
                phase=phase,
            )
        )
    return tuple(points)


def break_down(batches: Sequence[StepBatch], seconds: float) -> TimeBreakdown:
    """Gives where the time went in the steps that ended within so many seconds of the last. There must be a batch."""
    durations, placed = _latest(batches, seconds)
    median, count = statistics.median(durations), len(placed)
    spent, knows_gpu = _spent(placed, durations) if placed else ([], False)
    if count < FEWEST_SAMPLES:
        judged = verdict.undecided(
            f"It takes {FEWEST_SAMPLES} samples to say what limits the loop, and there are {count}."
        )
    elif not knows_gpu:
        judged = verdict.undecided(f"What limits the loop is not known, because {_NO_STREAMS}.")
    else:
        judged = verdict.judge(spent, is_distributed=batches[-1].is_distributed)
    return TimeBreakdown(
        limit=judged.limit,
        verdict=judged.text,
        advice=judged.advice,
        phases=_phases(spent, count, knows_gpu=knows_gpu) if placed else {},
        lines=_lines(spent, count, knows_gpu=knows_gpu),
        shape=_shape(placed, median),
        step_seconds=median / 1e6,
        gpu_idle_share=round(sum(each.idle for each in spent), 4) if knows_gpu else None,
        seconds=sum(durations) / 1e6,
        step_count=len(durations),
        sample_count=count,
        missing={} if knows_gpu else {"gpu_idle_share": _NO_STREAMS},
    )
