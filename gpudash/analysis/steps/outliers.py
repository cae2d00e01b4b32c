"""Picks out the steps that took much longer than the others, and says why where that is known."""

from collections import Counter, deque
from collections.abc import Sequence

from gpudash.analysis.steps.activities import EVALUATION, STARTING_WORKERS
from gpudash.model.steps import Activity

CHECKPOINT, COMPILE, EVALUATING = "a checkpoint", "a recompile", "an evaluation"
PAUSES = (CHECKPOINT, COMPILE, EVALUATING)
"""The causes that are no part of a step's own work."""

_REMEMBERED_STEPS, _FEWEST_STEPS = 64, 3
_LEAST_RATIO = 1.5
_LEAST_EXCESS_MICROSECONDS = 10_000  # the operating system alone can hold a thread up for nearly that long
_SPREADS = 5
_FEWEST_SAMPLES_FOR_A_LINE = 3
_BY_PHASE = {
    "checkpoint": CHECKPOINT,
    "compile": COMPILE,
    "data": "waiting for data",
    "communication": "waiting for other ranks",
}


class UsualTime:
    """The median of the latest steps, and the time above which a step is slow. Both are in microseconds."""

    def __init__(self) -> None:
        self._latest: deque[int] = deque(maxlen=_REMEMBERED_STEPS)
        self.median = self.limit = 0.0

    def add(self, microseconds: Sequence[int]) -> None:
        self._latest.extend(microseconds)
        ordered = sorted(self._latest)
        low, self.median, high = (ordered[(len(ordered) - 1) * quarter // 4] for quarter in (1, 2, 3))
        excess = max((_LEAST_RATIO - 1) * self.median, _LEAST_EXCESS_MICROSECONDS, _SPREADS * (high - low) / 2)
        self.limit = self.median + excess if len(ordered) >= _FEWEST_STEPS else float("inf")


def _cause_in(activity: Activity) -> str | None:
    by_detail = {EVALUATION: EVALUATING, STARTING_WORKERS: "starting the DataLoader's workers"}
    return by_detail.get(activity.detail) or _BY_PHASE.get(activity.phase)


def explain(excess_share: float, activities: Sequence[Activity], events: Sequence[str]) -> str:
    """Gives the cause of a slow step.

    `excess_share` is the part of its time that was too much, `activities` are its stack samples, and `events` are what
    else happened during it, such as "an allocator retry". Samples count if they can explain half of the excess.
    """
    if COMPILE in events:
        return COMPILE
    enough = excess_share * len(activities) / 2
    for cause, count in Counter(filter(None, map(_cause_in, activities))).most_common(1):
        if count >= enough and (cause in PAUSES or not events):
            return cause
    if events:
        return " and ".join(dict.fromkeys(events))
    places = (f'mark("{each.regions[-1]}")' if each.regions else each.label for each in activities)
    for place, count in Counter(places).most_common(1):
        if count >= max(enough, _FEWEST_SAMPLES_FOR_A_LINE):
            return f"time spent at {place}"
    return "no known cause"
