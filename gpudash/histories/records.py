"""Checks a frame of JSON from a recording or another process, and gives its values their types."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from gpudash.histories import parts as part_types
from gpudash.model.steps import StepBatch
from gpudash.model.updates import SPAN_KINDS, TIERS, Mark, Span

_LATEST_TIME = 1e11
_WIDTHS = {str(tier.bucket_seconds): tier.bucket_seconds for tier in TIERS}

MALFORMED = (msgspec.ValidationError, ValueError, TypeError, OverflowError, RecursionError)
"""What the functions here raise."""


@dataclass(frozen=True)
class FrameRecord:
    """What a history gained, up to a moment. The fields are those of an `Update`."""

    time: float
    samples: dict[str, list[Any]]
    buckets: dict[str, dict[int, list[Any]]]
    marks: list[Mark]
    parts: dict[str, Any]
    steps: Sequence[StepBatch] = ()


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:20]} is not a finite number")
    return number


_decode = json.JSONDecoder(parse_constant=_finite, parse_float=_finite).decode


def expect(value: Any, kind: Any, what: str) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"{what} has the wrong type")
    return value


def parse(line: bytes) -> dict[str, Any]:
    record: dict[str, Any] = expect(_decode(line.decode()), dict, "a record")
    return record


def _time(value: Any) -> float:
    if not 0 <= expect(value, int | float, "a time") < _LATEST_TIME:
        raise ValueError("a time is out of range")
    return float(value)


def _rows(cells: Any, row_length: int) -> list[Any]:
    if len(expect(cells, list, "a series")) % row_length or not set(map(type, cells)) <= {int, float, type(None)}:
        raise ValueError("a series is malformed")
    if cells:
        times = cells[::row_length]
        _time(min(times)), _time(max(times)), math.fsum(filter(None, cells))  # the sum overflows on a huge integer
    return list(cells)


def _mark(fields: Any) -> Mark:
    _time(expect(fields, dict, "a mark").get("time"))
    if fields.get("kind") not in SPAN_KINDS:
        return msgspec.convert(fields, Mark)
    _time(fields.get("start_time"))
    return msgspec.convert(fields, Span)


def frame_of(record: dict[str, Any]) -> FrameRecord:
    """Checks a frame and gives its values their types. Every field but the time is optional."""
    samples, buckets, parts = (expect(record.get(name, {}), dict, name) for name in ("samples", "buckets", "parts"))
    return FrameRecord(
        time=_time(record.get("time")),
        samples={name: _rows(cells, 2) for name, cells in samples.items()},
        buckets={
            name: {
                _WIDTHS[width]: _rows(cells, 4)
                for width, cells in expect(tiers, dict, name).items()
                if width in _WIDTHS
            }
            for name, tiers in buckets.items()
        },
        marks=[_mark(fields) for fields in expect(record.get("marks", []), list, "marks")],
        parts=part_types.from_json(parts),
        steps=msgspec.convert(record.get("steps", []), list[StepBatch], str_keys=True),
    )
