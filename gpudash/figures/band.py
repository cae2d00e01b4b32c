"""Draws allocated memory as a band while short steps run. `widgets/static/core/band.js` does the same, and says why."""

import bisect
import itertools
import math
from collections.abc import Iterator, Sequence

Point = tuple[float, float | None]

_LONGEST_GAP_SECONDS = 6
_COLUMN_SECONDS = 3


def _stretches(floors: Sequence[Point]) -> list[tuple[float, float]]:
    """Gives the stretches of time in which the steps have a floor."""
    found: list[tuple[float, float]] = []
    for (start, first), (end, second) in itertools.pairwise(floors):
        if first is not None and second is not None and end - start <= _LONGEST_GAP_SECONDS:
            found.append((found.pop()[0] if found and found[-1][1] == start else start, end))
    return found


def _place(points: Sequence[Point], time: float) -> int:
    return bisect.bisect_left(points, time, key=lambda point: point[0])


def _inside(points: Sequence[Point], start: float, end: float) -> list[tuple[float, float]]:
    chosen = points[_place(points, start) : _place(points, end + 1e-4)]
    return [(time, value) for time, value in chosen if value is not None]


def with_floors(points: Sequence[Point], floors: Sequence[Point]) -> list[Point]:
    """Gives the points, with the floors in their place wherever there are any."""
    merged: list[Point] = []
    following = 0
    for start, end in _stretches(floors):
        merged += [*points[following : _place(points, start)], *_inside(floors, start, end)]
        following = _place(points, end + 1e-4)
    return [*merged, *points[following:]]


def outlines(points: Sequence[Point], floors: Sequence[Point]) -> Iterator[Point]:
    """Gives the outlines around all the points that `with_floors` leaves out. A gap ends each."""
    for first, last in _stretches(floors):
        tops, bottoms = [], []
        for column in range(int(first // _COLUMN_SECONDS), math.ceil(last / _COLUMN_SECONDS)):
            start, end = max(first, column * _COLUMN_SECONDS), min(last, (column + 1) * _COLUMN_SECONDS)
            around = max(first, end - _COLUMN_SECONDS), min(last, start + _COLUMN_SECONDS)
            if known := [value for each in (points, floors) for _, value in _inside(each, *around)]:
                tops += [(start, max(known)), (end, max(known))]
                bottoms += [(start, min(known)), (end, min(known))]
        yield from [*tops, *reversed(bottoms), (last, None)]
