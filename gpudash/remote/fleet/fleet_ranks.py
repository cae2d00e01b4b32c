"""A fleet as a set of ranks for a page. Only the opening of a rank waits for Prometheus."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gpudash.commands.source import Source
from gpudash.commands.table import Command
from gpudash.histories.store import HistoryStore, steady_clock
from gpudash.model.errors import ReadOnlyError, UnavailableError, UnknownJobError
from gpudash.model.rank_listing import RankListing
from gpudash.model.units import format_time
from gpudash.model.updates import Cursor, Origin, Update
from gpudash.remote.fleet import listing, reading
from gpudash.remote.fleet.prometheus import Prometheus
from gpudash.remote.fleet.rank_source import FleetRankSource
from gpudash.remote.fleet.refreshing import Refresher, report_on
from gpudash.remote.fleet.sightings import RankId, Sighting, Sightings, sharing_an_address
from gpudash.sources.rank_picker import OpenedRank


class FleetRanks:
    """The ranks that one Prometheus has. It is also the source that is shown while none of them is open."""

    def __init__(self, url: str, panels: Sequence[str]) -> None:
        self._url, self._panels = Prometheus(url).url, panels
        self.overview: Source = self
        self._sightings = Sightings()
        self._reading: reading.FleetReading | None = None
        self._listing = RankListing(note="Asking Prometheus…")
        self._history = HistoryStore(steady_clock())
        self._history.put("origin", Origin(state="live", description=f"Prometheus at {self._url}"))
        self._refresher = Refresher(self._read)
        self._refresher.start_if_due()

    def _read(self) -> None:
        self._reading = found = reading.read(Prometheus(self._url), self._sightings)
        self._listing = listing.of(found)

    @property
    def _seen(self) -> dict[RankId, Sighting]:
        return self._reading.seen if self._reading else {}

    def _failure(self) -> str | None:
        if not (failure := self._refresher.failure):
            return None
        age = f" The figures are from {format_time(self._reading.time)}." if self._reading else ""
        return f"{failure}{age} The page keeps trying."

    def listing(self) -> RankListing:
        self._refresher.start_if_due()
        return replace(self._listing, note=None, is_stale=True) if self._refresher.failure else self._listing

    def open(self, key: str) -> OpenedRank:
        seen = self._seen
        if not (rank := next((each for each in seen if listing.key_of(each) == key), None)):
            raise UnknownJobError("That rank is no longer on the list.")
        if rank in sharing_an_address(seen):
            raise UnavailableError(reading.SHARED_ADDRESS)
        last = seen[rank]

        def sighting() -> Sighting:
            nonlocal last
            last = self._seen.get(rank) or last._replace(is_current=False)
            return last

        return OpenedRank(FleetRankSource(self._url, rank, sighting, self._failure), self._panels)

    def update_since(self, cursor: Cursor | None) -> Update:
        failure, found = self._failure(), self._reading
        text = failure or (found.caveat if found else None)
        report_on(self._history, text, is_silent=bool(failure))
        return self._history.update_since(cursor)

    def run(self, _command: Command[Any]) -> Any:
        raise ReadOnlyError("A fleet is read through Prometheus, so nothing in it can be changed.")

    def close(self) -> None:
        pass
