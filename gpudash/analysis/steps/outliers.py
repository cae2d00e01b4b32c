"""Picks out the steps that took much longer than the others, and says why where that is known."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence

from gpudash.analysis.steps.activities import EVALUATION, STARTING_WORKERS
from gpudash.model.steps import Activity

CHECKPOINT, COMPILE, EVALUATING = "a checkpoint", "a recompile", "an evaluation"
PAUSES = (CHECKPOINT, COMPILE, EVALUATING)
"""The causes that are no part of a step's own work."""

_REMEMBERED_STEPS, _FEWEST_STEPS = 64, 3
_LEAST_RATIO = 1.5
_LEAST_EXCESS_MICROSECONDS = 10_000  # the operating system alone can hold a thread up for nearly that long
_SPREADS = 5
_REMEMBERED_SAMPLES, _FEWEST_SAMPLES = 200, 3
_BY_PHASE = {
    "checkpoint": CHECKPOINT,
    "compile": COMPILE,
    "data": "waiting for data",
    "communication": "waiting for other ranks",
}


def _phase_of(activity: Activity) -> str | None:
    by_detail = {EVALUATION: EVALUATING, STARTING_WORKERS: "starting the DataLoader's workers"}
    return by_detail.get(activity.detail) or _BY_PHASE.get(activity.phase)


def _place_of(activity: Activity) -> str:
    return f'time spent in mark("{activity.regions[-1]}")' if activity.regions else f"time spent at {activity.label}"


class UsualStep:
    """What the latest steps were like, which a slow one is compared with.

    Attributes:
        median: Their time, in microseconds.
        limit: The time above which a step is slow.
    """

    def __init__(self) -> None:
        self._times: deque[int] = deque(maxlen=_REMEMBERED_STEPS)
        self._activities: deque[Activity] = deque(maxlen=_REMEMBERED_SAMPLES)
        self.median = self.limit = 0.0

    def add_times(self, microseconds: Sequence[int]) -> None:
        self._times.extend(microseconds)
        ordered = sorted(self._times)
        low, self.median, high = (ordered[(len(ordered) - 1) * quarter // 4] for quarter in (1, 2, 3))
        excess = max((_LEAST_RATIO - 1) * self.median, _LEAST_EXCESS_MICROSECONDS, _SPREADS * (high - low) / 2)
        self.limit = self.median + excess if len(ordered) >= _FEWEST_STEPS else float("inf")

    def add_activities(self, activities: Iterable[Activity]) -> None:
        """Takes the samples of steps that were not slow."""
        self._activities.extend(activities)

    def _grown(self, microseconds: int, seen: Sequence[Activity], key: Callable[[Activity], str | None]) -> str | None:
        """Gives what took longer than usual by enough to explain half of the excess."""
        counts, usual = Counter(filter(None, map(key, seen))), Counter(map(key, self._activities) if seen else ())
        growth = {
            name: microseconds * count / len(seen) - self.median * usual[name] / max(1, len(self._activities))
            for name, count in counts.items()
            if count >= _FEWEST_SAMPLES or name in PAUSES  # one sample of what no usual step does is proof
        }
        largest = max(growth, key=growth.__getitem__, default=None)
        return largest if largest and growth[largest] >= (microseconds - self.median) / 2 else None

    def explain(self, microseconds: int, seen: Sequence[Activity], take_events: Callable[[], Sequence[str]]) -> str:
        """Gives the cause of a slow step.

        `seen` are its stack samples. Unless they show a pause, it asks for events such as "an allocator retry".
        """
        phase = self._grown(microseconds, seen, _phase_of)
        if phase in (CHECKPOINT, EVALUATING):
            return phase
        events = take_events()
        if COMPILE in (phase, *events):
            return COMPILE
        named = " and ".join(dict.fromkeys(events))
        return named or phase or self._grown(microseconds, seen, _place_of) or "no known cause"
