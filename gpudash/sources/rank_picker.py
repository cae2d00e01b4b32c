"""A source that lists many ranks, and shows the one that the page opens."""

import threading
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from gpudash.commands.source import AddedPart, Source
from gpudash.commands.table import Command, OpenRank
from gpudash.model.errors import UnavailableError
from gpudash.model.rank_listing import RankListing
from gpudash.model.updates import PARTS_ONLY, Cursor, Update


class OpenedRank(NamedTuple):
    """One rank as a source, with the panels that suit it."""

    source: Source
    panels: Sequence[str]


class RankSet(Protocol):
    """The ranks of a fleet, or those that wrote some files."""

    overview: Source
    """What is shown while no rank is open."""

    def listing(self) -> RankListing:
        """Gives the ranks as they are known now, without waiting."""

    def open(self, key: str) -> OpenedRank:
        """Opens the rank with that key of the listing, or raises a `GpudashError`."""


class RankPicker:
    """A source that shows one rank of a set at a time, and holds no other."""

    def __init__(self, ranks: RankSet) -> None:
        self._ranks = ranks
        self._overview = OpenedRank(ranks.overview, ())
        self._shown: tuple[str | None, OpenedRank] = (None, self._overview)
        self._opening = threading.Lock()
        self._listing_part, self._opened_part = AddedPart("ranks"), AddedPart("opened_rank")

    def update_since(self, cursor: Cursor | None) -> Update:
        (key, opened), listing = self._shown, self._ranks.listing()
        update = self._listing_part.added_to(opened.source.update_since(cursor), cursor, listing)
        return self._opened_part.added_to(update, cursor, {"key": key, "panels": opened.panels})

    def run(self, command: Command[Any]) -> Any:
        if isinstance(command, OpenRank):
            return self._open(command.key)
        source = self._shown[1].source
        if command.source_id not in (None, source.update_since(PARTS_ONLY).source_id):
            raise UnavailableError("Nothing was done: that was meant for a rank that is no longer shown.")
        return source.run(command)

    def _open(self, key: str) -> None:
        with self._opening:
            self._close_rank()  # first, so that two large files are never in memory together
            self._shown = (key, self._ranks.open(key))

    def _close_rank(self) -> None:
        (key, opened), self._shown = self._shown, (None, self._overview)
        if key is not None:
            opened.source.close()

    def close(self) -> None:
        self._close_rank()
        self._overview.source.close()
