"""The files of many ranks as a set of ranks for a page."""

from collections.abc import Callable
from pathlib import Path

from gpudash.analysis.snapshot.growth import largest_first
from gpudash.commands.source import Source
from gpudash.model.errors import UnknownJobError
from gpudash.model.rank_files import COLUMNS, RankComparison, RankFile, labels_of
from gpudash.model.rank_listing import ListedRank, ListedRun, ListedTable, RankListing
from gpudash.model.report import first_rows
from gpudash.model.result import Results
from gpudash.model.units import counted
from gpudash.sources.rank_picker import OpenedRank
from gpudash.sources.static import StaticSource

_SITE_HEADINGS = ("Call site", "Before", "After", "Difference", "Allocations")
_MOST_SITES = 200


def _listed(place: int, file: RankFile, label: str) -> ListedRank:
    return ListedRank(
        key=str(place),
        rank=file.rank,
        label=label,
        place=file.name,
        figures={name: getattr(file, name) for name in COLUMNS[str(file.kind)]},
        oddities=file.oddities,
    )


def _listing(comparison: RankComparison) -> RankListing:
    runs = []
    for kind, findings in comparison.findings.items():
        labels = labels_of([file for file in comparison.files if file.kind == kind])
        ranks = [
            _listed(place, file, labels[file.path]) for place, file in enumerate(comparison.files) if file.kind == kind
        ]
        summary = counted(len(ranks), "file")
        runs.append(
            ListedRun(name=f"{kind.title()}s", summary=summary, findings=findings, columns=COLUMNS[kind], ranks=ranks)
        )
    sites = first_rows(largest_first(Results(comparison.call_sites)), _MOST_SITES)
    tables = [ListedTable.of(comparison.call_sites_title, _SITE_HEADINGS, sites)] if sites else []
    return RankListing(runs=runs, tables=tables, note=" ".join(comparison.notes) or None)


class FileRanks:
    """Files that have been summed up. `open_file` reads one again when the page asks for it."""

    def __init__(self, comparison: RankComparison, open_file: Callable[[Path], OpenedRank]) -> None:
        self._paths = {str(place): Path(file.path) for place, file in enumerate(comparison.files)}
        self._listing, self._open_file = _listing(comparison), open_file
        folders = {path.parent for path in self._paths.values()}
        where = f" in {folders.pop().name}" if len(folders) == 1 else ""
        self.overview: Source = StaticSource(f"{counted(len(self._paths), 'file')}{where}")

    def listing(self) -> RankListing:
        return self._listing

    def open(self, key: str) -> OpenedRank:
        if key not in self._paths:
            raise UnknownJobError("That file is not on the list.")
        return self._open_file(self._paths[key])
