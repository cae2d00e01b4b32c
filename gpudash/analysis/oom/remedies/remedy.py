"""What a remedy is, and what it goes by."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from gpudash.analysis.oom.budget import Budget
from gpudash.analysis.oom.failure import Failure
from gpudash.analysis.oom.growth import Accumulation
from gpudash.model.oom import Cause
from gpudash.model.settings import Value


@dataclass(frozen=True)
class Remedy:
    """One change to a run."""

    text: str
    changes: Mapping[str, Value]
    apply: Callable[[Budget], Budget]
    setting: tuple[str, Value] | None = None
    clears_the_way: bool = False
    """Whether it removes what made this request fail, where that was no part of the run."""


@dataclass(frozen=True)
class Problem:
    """A failure with its cause and its growing holder, which is what the remedies go by."""

    failure: Failure
    cause: Cause
    growth: Accumulation | None


Finder = Callable[[Problem, Budget], Iterator[Remedy]]
"""Gives the remedies of one kind that apply. The budget has those already chosen, so that a size can suit it."""
