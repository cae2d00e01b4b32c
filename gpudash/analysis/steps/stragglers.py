"""Finds the rank that the others wait for.

Ranks move in step, so their step times are equal and tell nothing. The straggler is the one that spends the time on
work of its own, where the others spend it waiting: in a collective, in the backward pass, or for a busy GPU.
"""

import statistics
from collections.abc import Callable, Hashable, Mapping
from typing import NamedTuple, TypeVar

from gpudash.analysis.steps.window import FEWEST_SAMPLES
from gpudash.model.steps import PHASES, TimeBreakdown

K = TypeVar("K", bound=Hashable)

_OWN_WORK = tuple(name for name in PHASES if name not in ("communication", "backward"))
_LEAST_GAP = 0.1
_LOCKSTEP_RATIO = 1.25


class Straggler(NamedTuple):
    """The phase in which a rank loses time, with its share there and the other ranks' median."""

    phase: str
    share: float
    usual_share: float

    def __str__(self) -> str:
        return (
            f"is the straggler: the others wait while it spends {self.share:.0%} of its time in the {self.phase} "
            f"phase, where they spend {self.usual_share:.0%}"
        )


def _own_time(breakdown: TimeBreakdown, phase: str) -> float:
    """Time with a busy GPU is left out, since under NCCL that is how a rank waits."""
    spent = breakdown.phases[phase]
    return spent.share if spent.gpu_idle_share is None else spent.gpu_idle_share


def _is_comparable(breakdown: TimeBreakdown) -> bool:
    return (
        breakdown.step_count > 0 and breakdown.sample_count >= FEWEST_SAMPLES and set(PHASES) <= breakdown.phases.keys()
    )


def find(ranks: Mapping[K, TimeBreakdown]) -> tuple[K, Straggler] | None:
    known = {key: each for key, each in ranks.items() if _is_comparable(each)}
    paces = [each.seconds / each.step_count for each in known.values()]
    if len(known) < 2 or max(paces) > _LOCKSTEP_RATIO * min(paces):
        return None

    def usual(key: K, figure: Callable[[TimeBreakdown], float]) -> float:
        return statistics.median(figure(each) for other, each in known.items() if other != key)

    def gap(key: K, figure: Callable[[TimeBreakdown], float]) -> float:
        return figure(known[key]) - usual(key, figure)

    def own_work(each: TimeBreakdown) -> float:
        return sum(_own_time(each, phase) for phase in _OWN_WORK)

    def not_communicating(each: TimeBreakdown) -> float:
        return 1 - each.phases["communication"].share

    for figure, phases in ((own_work, _OWN_WORK), (not_communicating, (*_OWN_WORK, "backward"))):
        key = max(known, key=lambda key: figure(known[key]))
        margin = max(each.margin for each in known[key].phases.values())
        if gap(key, figure) >= _LEAST_GAP + margin:
            shares = {name: (known[key].phases[name].share, usual(key, _share_in(name))) for name in phases}
            phase = max(shares, key=lambda name: shares[name][0] - shares[name][1])
            return key, Straggler(phase, *shares[phase])
    return None


def _share_in(phase: str) -> Callable[[TimeBreakdown], float]:
    return lambda breakdown: breakdown.phases[phase].share
