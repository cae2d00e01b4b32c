"""`gpudash export`."""

from collections.abc import Iterator
from pathlib import Path

from gpudash.analysis import csv_export
from gpudash.api.sampling import write_csv
from gpudash.live import recording
from gpudash.live.replay import frames_of
from gpudash.model.errors import InvalidArgumentError


def _rows(recorded: recording.Recording) -> Iterator[csv_export.Row]:
    for frame in frames_of(recorded):
        rows = [*csv_export.sample_rows(frame.samples), *csv_export.mark_rows(frame.marks)]
        yield from sorted(rows, key=lambda row: row[0])


def export(file: Path, out: Path, *, overwrite: bool) -> str | None:
    """Gives the recording's flaw, if it has one."""
    recorded = recording.read(file)
    if out.exists() and out.samefile(file):
        raise InvalidArgumentError(f"{out} is the recording itself. Choose another name.")
    write_csv(_rows(recorded), out, overwrite=overwrite)
    return recorded.flaw
