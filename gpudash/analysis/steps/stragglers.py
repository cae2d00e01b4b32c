"""Finds the ranks that the others wait for.

Ranks move in step, so their step times are equal and tell nothing. The straggler is the one that spends the time on
work of its own, where the others spend it waiting: in a collective, in the backward pass, or for a busy GPU.
"""

import statistics
from collections.abc import Callable, Hashable, Mapping
from typing import NamedTuple, TypeVar

from gpudash.analysis.odd_ones import odd_ones
from gpudash.analysis.steps.window import FEWEST_SAMPLES
from gpudash.model.steps import PHASES, TimeBreakdown, pace_of

K = TypeVar("K", bound=Hashable)

IS_THE_STRAGGLER = "is the straggler"
_OWN_WORK = tuple(name for name in PHASES if name not in ("communication", "backward"))
_LEAST_GAP = 0.1
_LOCKSTEP_RATIO = 1.125


class Straggler(NamedTuple):
    """The phase in which a rank loses time, with its share there and the other ranks' median."""

    phase: str
    share: float
    usual_share: float

    def __str__(self) -> str:
        place = "outside the named phases" if self.phase == "other" else f"in the {self.phase} phase"
        return (
            f"{IS_THE_STRAGGLER}: the others wait while it spends {self.share:.0%} of its time {place}, "
            f"where they spend {self.usual_share:.0%}"
        )


def _own_time(breakdown: TimeBreakdown, phase: str) -> float:
    """Time with a busy GPU is left out, since under NCCL that is how a rank waits."""
    spent = breakdown.phases[phase]
    return spent.share if spent.gpu_idle_share is None else spent.gpu_idle_share


def _is_comparable(breakdown: TimeBreakdown) -> bool:
    return (
        breakdown.step_count > 0 and breakdown.sample_count >= FEWEST_SAMPLES and set(PHASES) <= breakdown.phases.keys()
    )


def in_step(ranks: Mapping[K, TimeBreakdown]) -> set[K]:
    """Gives the ranks whose steps, with their pauses, take as long as those of most ranks."""
    paces = {key: pace_of(each) for key, each in ranks.items() if each.step_count}
    usual = statistics.median(paces.values() or [0])
    found = {key for key, pace in paces.items() if max(pace, usual) <= _LOCKSTEP_RATIO * min(pace, usual)}
    return found if len(found) > max(1, len(paces) / 2) else set()


def _own_work(breakdown: TimeBreakdown) -> float:
    return sum(_own_time(breakdown, phase) for phase in _OWN_WORK)


def _not_communicating(breakdown: TimeBreakdown) -> float:
    return 1 - breakdown.phases["communication"].share


def _ahead_in(ranks: Mapping[K, TimeBreakdown], figure: Callable[[TimeBreakdown], float]) -> set[K]:
    values = {key: figure(each) for key, each in ranks.items()}

    def is_far(key: K, usual: float) -> bool:
        return values[key] - usual >= _LEAST_GAP + max(each.margin for each in ranks[key].phases.values())

    return set(odd_ones(values, max(values, key=values.__getitem__), is_far)[0])


def find(ranks: Mapping[K, TimeBreakdown]) -> dict[K, Straggler]:
    """Gives each straggler. There can be several, as when one machine reads its data slowly."""
    comparable = {key: each for key, each in ranks.items() if _is_comparable(each)}
    together = in_step(comparable)
    known = {key: each for key, each in comparable.items() if key in together}
    for figure, phases in ((_own_work, _OWN_WORK), (_not_communicating, (*_OWN_WORK, "backward"))) if known else ():
        if found := _ahead_in(known, figure):
            others = [each for key, each in known.items() if key not in found]
            usual = {name: statistics.median(each.phases[name].share for each in others) for name in phases}
            return {key: _in_worst_phase(each, usual) for key, each in known.items() if key in found}
    return {}


def _in_worst_phase(breakdown: TimeBreakdown, usual: Mapping[str, float]) -> Straggler:
    phase = max(usual, key=lambda name: breakdown.phases[name].share - usual[name])
    return Straggler(phase, breakdown.phases[phase].share, usual[phase])
