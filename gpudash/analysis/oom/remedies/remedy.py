"""What a remedy is, and what it goes by."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from gpudash.analysis.oom.budget import Budget
from gpudash.analysis.oom.failure import Failure
from gpudash.analysis.oom.growth import Accumulation
from gpudash.model.oom import Cause
from gpudash.model.settings import Value

_MOST_LISTED = 6


@dataclass(frozen=True)
class Remedy:
    """One change to a run."""

    text: str
    changes: Mapping[str, Value]
    apply: Callable[[Budget], Budget]
    setting: tuple[str, Value] | None = None
    clears_the_way: bool = False
    """Whether it removes what made this request fail, where that was no part of the run."""
    replayed_spare: int | None = None
    """What was left after the request, in a replay of the history with this change."""


@dataclass(frozen=True)
class Problem:
    """A failure with its cause and its growing holder, which is what the remedies go by."""

    failure: Failure
    cause: Cause
    growth: Accumulation | None


Finder = Callable[[Problem, Budget], Iterator[Remedy]]
"""Gives the remedies of one kind that apply. The budget has those already chosen, so that a size can suit it."""


def listed(names: Sequence[str]) -> str:
    """Gives "a, b and c". Of a long list it gives the first few, and how many more there are."""
    shown = (
        names if len(names) <= _MOST_LISTED else [*names[: _MOST_LISTED - 1], f"{len(names) - _MOST_LISTED + 1} more"]
    )
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))
