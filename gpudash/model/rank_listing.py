"""What a page shows of many ranks, whether they come from a fleet or from files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gpudash.model.result import Results


@dataclass(frozen=True, kw_only=True)
class ListedRank:
    """One cell of the heat map, and one row of the table. `key` is what opens it."""

    key: str
    rank: int | None
    label: str
    place: str
    """Its host or its file."""
    figures: Mapping[str, Any]
    oddities: Sequence[str]
    is_silent: bool = False


@dataclass(frozen=True, kw_only=True)
class ListedRun:
    """The ranks of one run, with what there is to say about them."""

    name: str
    summary: str
    findings: Sequence[str] = ()
    trouble: str | None = None
    """What is wrong with the run as a whole."""
    columns: Mapping[str, str]
    """The heading of each figure, by its field. Each can colour the heat map."""
    ranks: Sequence[ListedRank]
    is_by_place: bool = False
    """Whether the heat map has a group of cells for each place."""


@dataclass(frozen=True)
class ListedTable:
    """A table whose cells are text already."""

    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str | None = None

    @classmethod
    def of(cls, title: str, headings: Sequence[str], results: Results[Any]) -> "ListedTable":
        return cls(title, headings, [list(each.shown_fields().values()) for each in results], results.note)


@dataclass(frozen=True, kw_only=True)
class RankListing:
    """Every run, and the tables under them. `note` says why there is none."""

    runs: Sequence[ListedRun] = ()
    tables: Sequence[ListedTable] = field(default_factory=tuple)
    note: str | None = None
    is_stale: bool = False
