"""Picks out the steps that took much longer than the others, and says why where that is known."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from gpudash.analysis.steps.activities import EVALUATION, STARTING_WORKERS
from gpudash.model.steps import Activity

COMPILE = "a recompile"
_CHECKPOINT, _EVALUATING, _GPU = "a checkpoint", "an evaluation", "waiting for the GPU to catch up"
_BY_PHASE = {
    "checkpoint": _CHECKPOINT,
    "compile": COMPILE,
    "data": "waiting for data",
    "communication": "waiting for other ranks",
}

_REMEMBERED_STEPS, _FEWEST_STEPS = 64, 3
_REMEMBERED_SAMPLES, _FEWEST_SAMPLES = 200, 3
_LEAST_RATIO = 1.5
_LEAST_EXCESS_MICROSECONDS = 10_000  # the operating system alone can hold a thread up for nearly that long
_SPREADS = 5
_PAUSE_MICROSECONDS, _PAUSE_RATIO = 1_000_000, 5

Seen = tuple[Activity, bool | None]
"""What a sample saw, and whether the GPU was busy."""


class Explanation(NamedTuple):
    """Why a step was slow. A pause is other work, where any other delay is the price of the steps themselves."""

    cause: str
    is_pause: bool


def _phase_of(seen: Seen) -> str | None:
    activity, is_gpu_busy = seen
    if activity.detail == STARTING_WORKERS:
        return "starting the DataLoader's workers"
    return _GPU if is_gpu_busy and activity.phase in ("other", "copy") else _BY_PHASE.get(activity.phase)


def _place_of(seen: Seen) -> str:
    regions, label = seen[0].regions, seen[0].label
    return f'time spent in mark("{regions[-1]}")' if regions else f"time spent at {label}"


def _shows_evaluation(samples: Iterable[Seen]) -> bool:
    return any(activity.detail == EVALUATION for activity, _ in samples)


class UsualStep:
    """What the latest steps were like, which a slow one is compared with.

    Attributes:
        limit: The time in microseconds above which a step is slow.
    """

    def __init__(self) -> None:
        self._times: deque[int] = deque(maxlen=_REMEMBERED_STEPS)
        self._samples: deque[Seen] = deque(maxlen=_REMEMBERED_SAMPLES)
        self._median = self._ninth_decile = self.limit = 0.0

    def add_times(self, microseconds: Sequence[int]) -> None:
        self._times.extend(microseconds[-_REMEMBERED_STEPS:])
        ordered = sorted(self._times)
        low, self._median, high, self._ninth_decile = (
            ordered[int((len(ordered) - 1) * at)] for at in (0.25, 0.5, 0.7, 0.9)
        )
        excess = max((_LEAST_RATIO - 1) * self._median, _LEAST_EXCESS_MICROSECONDS, _SPREADS * (high - low) / 2)
        self.limit = self._median + excess if len(ordered) >= _FEWEST_STEPS else float("inf")

    def add_samples(self, samples: Iterable[Seen]) -> None:
        """Takes the samples of steps that were not slow."""
        self._samples.extend(samples)

    def _grown(self, microseconds: int, seen: Sequence[Seen], key: Callable[[Seen], str | None]) -> str | None:
        """Gives what took longer than usual by enough to explain half of the excess."""
        counts, usual = Counter(filter(None, map(key, seen))), Counter(map(key, self._samples) if seen else ())
        growth = {
            name: microseconds * count / len(seen) - self._median * usual[name] / max(1, len(self._samples))
            for name, count in counts.items()
            if count >= _FEWEST_SAMPLES or name in (_CHECKPOINT, COMPILE)  # one sample of those two is proof
        }
        largest = max(growth, key=growth.__getitem__, default=None)
        return largest if largest and growth[largest] >= (microseconds - self._median) / 2 else None

    def explain(
        self, microseconds: int, seen: Sequence[Seen], take_events: Callable[[], Sequence[str]]
    ) -> Explanation | None:
        """Gives the cause of a slow step, or `None` if the loop goes in bursts and this is only the end of one.

        `seen` are its stack samples. Unless they show a pause, it asks for events such as "an allocator retry".
        """
        if {is_gpu_busy for _, is_gpu_busy in seen} - {None} == {True}:  # not every sample asks a GPU that stays busy
            seen = [(activity, True) for activity, _ in seen]
        phase = self._grown(microseconds, seen, _phase_of)
        if phase == _CHECKPOINT:
            return Explanation(phase, is_pause=True)
        if _shows_evaluation(seen) and not _shows_evaluation(self._samples):
            return Explanation(_EVALUATING, is_pause=True)
        events = take_events()
        if COMPILE in (phase, *events):
            return Explanation(COMPILE, is_pause=True)
        if events:
            return Explanation(" and ".join(dict.fromkeys(events)), is_pause=False)
        if not phase and (place := self._grown(microseconds, seen, _place_of)):
            return Explanation(place, is_pause=place not in map(_place_of, self._samples))
        if microseconds <= _LEAST_RATIO * self._ninth_decile:
            return None
        is_long = microseconds > max(_PAUSE_MICROSECONDS, _PAUSE_RATIO * self._median)
        return Explanation(phase or "no known cause", is_pause=is_long and not phase)
