"""A history as CSV: one row for each sample, bucket, step or mark."""

import csv
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TextIO

from gpudash.analysis.steps import listing
from gpudash.model.steps import StepBatch
from gpudash.model.timeline import Timeline
from gpudash.model.updates import Mark

COLUMNS = ("unix_time", "gpu", "series", "minimum", "maximum", "mean", "text")
Row = tuple[Any, ...]


def _text(text: str) -> str:
    """A spreadsheet runs a cell that starts like a formula."""
    text = text.replace("\0", "\ufffd")  # Python 3.10 cannot write it
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _number(value: float | None) -> float | None:
    return int(value) if value is not None and value == int(value) else value


def mark_rows(marks: Iterable[Mark]) -> Iterator[Row]:
    for mark in marks:
        yield mark.time, _text(mark.device_key or ""), _text(f"mark/{mark.kind}"), None, None, None, _text(mark.text)


def sample_rows(samples: Mapping[str, list[Any]]) -> Iterator[Row]:
    for name, cells in samples.items():
        gpu, _, series = map(_text, name.partition("/"))
        for time, value in zip(cells[::2], map(_number, cells[1::2]), strict=True):
            yield time, gpu, series, value, value, value, None


def step_rows(batches: Iterable[StepBatch]) -> Iterator[Row]:
    """Gives two rows for each step, at the time of its end, with its index as their text."""
    for step in (step for batch in batches for step in listing.steps_of(batch)):
        time = round(step.start_time + step.duration_seconds, 6)
        for name in ("duration_seconds", "allocated_bytes"):
            if (value := getattr(step, name)) is not None:
                yield time, "", f"step/{name}", value, value, value, step.index


def timeline_rows(timeline: Timeline) -> list[Row]:
    curves = {**timeline.curves, **{f"busy_share/{handle}": curve for handle, curve in timeline.lanes.items()}}
    rows = [
        (time, _text(timeline.device.key), _text(series), *map(_number, values), None)
        for series, curve in curves.items()
        for time, *values in zip(curve.times, curve.minimum, curve.maximum, curve.mean, strict=True)
    ]
    return sorted([*rows, *mark_rows(timeline.marks)], key=lambda row: row[0])


class _UnixLines:
    """A file that ends each row with a bare line feed.

    The csv module quotes a carriage return only if it ends rows with one. So it does, and this takes that off.
    """

    def __init__(self, file: TextIO) -> None:
        self._file = file

    def write(self, row: str) -> None:
        self._file.write(row.removesuffix("\r\n") + "\n")


def write(rows: Iterable[Row], file: TextIO) -> None:
    writer = csv.writer(_UnixLines(file))
    writer.writerow(COLUMNS)
    writer.writerows(rows)
