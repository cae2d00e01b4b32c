"""The files of many ranks, side by side."""

import json
from collections.abc import Sequence
from typing import Any

import msgspec

from gpudash.api.paths import PathLike, checked_path, write_file
from gpudash.files import rank_names
from gpudash.model import report
from gpudash.model.errors import InvalidArgumentError
from gpudash.model.rank_files import RankComparison, RankFile
from gpudash.model.result import Results, to_json, to_plain
from gpudash.model.snapshot import Growth
from gpudash.model.units import counted
from gpudash.sources import run_files
from gpudash.widgets import offline

_PRINTED_RANKS = 16


class RankFiles(Results[RankFile]):
    """A list with a row for each rank's file. `show(source=…)` displays it, and each row's `path` opens singly.

    Attributes:
        findings: Which rank ran out of memory first, which peaked highest, and which one the others waited for.
        call_sites: Where the highest snapshot's peak (`after_bytes`) differs from a usual one's (`before_bytes`).
    """

    def __init__(self, comparison: RankComparison) -> None:
        super().__init__(comparison.files, " ".join(comparison.notes) or None)
        self._comparison = comparison
        self.findings = [text for findings in comparison.findings.values() for text in findings]
        self.call_sites = Results[Growth](comparison.call_sites)

    def _tables(self, most_ranks: int) -> dict[str, Results[Any]]:
        tables = {}
        for kind in self._comparison.findings:
            files = [each for each in self if each.kind == kind]
            files = files if len(files) <= most_ranks else sorted(files, key=lambda each: not each.oddities)
            tables[counted(len(files), kind)] = report.first_rows(Results(files), most_ranks)
        return tables | {self._comparison.call_sites_title: report.first_rows(self.call_sites)}

    def to_dict(self) -> dict[str, Any]:
        """Gives `items`, `note`, `findings` and `call_sites`, in the types that JSON has."""
        return super().to_dict() | {"findings": self.findings, "call_sites": to_plain(self.call_sites)}

    def to_html(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Writes the findings and the tables as one page that works offline.

        Args:
            path: The file to write.
            overwrite: Whether to replace a file that exists.

        Raises:
            ExistingFileError: The file exists, and `overwrite` is false.
            FileAccessError: The file cannot be written.
        """
        write_file(path, offline.report_page("Ranks side by side", self._repr_html_()), overwrite=overwrite)

    def __repr__(self) -> str:
        return report.as_text([*self.findings, *self._comparison.notes], self._tables(_PRINTED_RANKS))

    def _repr_html_(self) -> str:
        return report.as_html([*self.findings, *self._comparison.notes], self._tables(_PRINTED_RANKS))


def of_found(found: rank_names.FoundFiles) -> RankFiles:
    return RankFiles(run_files.compare_ranks([each.absolute() for each in found.paths], found.notes))


def comparison_of(ranks: RankFiles) -> RankComparison:
    return ranks._comparison


def to_bytes(ranks: RankFiles) -> bytes:
    return to_json(ranks._comparison)


def from_bytes(saved: bytes) -> RankFiles:
    return RankFiles(msgspec.convert(json.loads(saved), RankComparison))


def load_ranks(path: PathLike | Sequence[PathLike]) -> RankFiles:
    """Puts the recordings, snapshots or traces of a run's ranks side by side.

    It has one file in memory at a time, and imports no torch.

    Args:
        path: A folder, a pattern such as "traces/rank*.json", a list of files, or `run.gpudash` where the ranks wrote
            `run.rank0.gpudash` and so on.

    Returns:
        A row for each file, in rank order, with `findings` about them all. A file that cannot be read has its reason.

    Raises:
        InvalidArgumentError: That is no path, or stands for over 4,096 files.
        FileAccessError: There is no such file, or none can be read.
        FileFormatError: None of the files is a recording, a snapshot or a trace.
    """
    if not (given := path if isinstance(path, list | tuple) else [path]):
        raise InvalidArgumentError("The list of files is empty.")
    return of_found(rank_names.find([checked_path(each) for each in given]))
