"""Keeps the rows of a series in one flat array, which takes far less memory than lists."""

import math
from array import array
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

Cells = Sequence[float | None]

_MOST_UNPACKED_ROWS = 64


def _unpacked(cells: Iterable[float]) -> list[float | None]:
    return [None if math.isnan(cell) else cell for cell in cells]


class PackedCells(Cells):
    """The rows of a series in one array.

    As floats, a day of history would take four times the memory, and the process would not give that back.
    """

    def __init__(self, cells: "array[float]") -> None:
        self._cells = cells

    def __len__(self) -> int:
        return len(self._cells)

    def __iter__(self) -> Iterator[float | None]:
        return iter(_unpacked(self._cells))

    def __getitem__(self, index: Any) -> Any:
        return _unpacked(self._cells[index]) if isinstance(index, slice) else _unpacked([self._cells[index]])[0]


def cells_of(columns: Sequence["array[float]"]) -> Cells:
    """Interleaves columns into rows. NaN in a column reads as `None`."""
    cells = columns[0] * len(columns)
    for place, column in enumerate(columns):
        cells[place :: len(columns)] = column
    return PackedCells(cells) if len(columns[0]) > _MOST_UNPACKED_ROWS else _unpacked(cells)
