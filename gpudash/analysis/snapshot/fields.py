"""Reads one field of many dicts at once, and names the first one that is wrong."""

import array
import copy
import itertools
import reprlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from gpudash.analysis.packing import Ints
from gpudash.model.errors import FileFormatError

LARGEST_ADDRESS = 1 << 53
"""The largest whole number that a page can hold."""
LARGEST_SIZE = 1 << 46

V = TypeVar("V", bound=Hashable)
_REQUIRED: Any = object()


def wrong(what: str, value: object, expected: str) -> FileFormatError:
    return FileFormatError(f"{what} is {reprlib.repr(value)}, where a snapshot has {expected}")


def listed(value: object, what: str) -> Sequence[Any]:
    if not isinstance(value, list | tuple):
        raise wrong(what, value, "a list")
    return value


class Records:
    """A list of dicts whose fields are read as columns.

    `what` names one of them by its number, as in "block {}". They are numbered from `first`.
    """

    def __init__(self, items: Sequence[Any], what: str, first: int = 0) -> None:
        self.items = items
        self._name: Callable[[int], str] = lambda row: what.format(first + row)
        if not set(map(type, items)) <= {dict}:
            row = next(row for row, item in enumerate(items) if type(item) is not dict)
            raise wrong(self._name(row), items[row], "a dict")

    def only(self, rows: Ints) -> "Records":
        """Gives just those rows. Error messages still call them by their old numbers."""
        some, numbers = copy.copy(self), rows.tolist()
        some.items = list(map(self.items.__getitem__, numbers))
        some._name = lambda row: self._name(numbers[row])
        return some

    def values(self, key: str, default: object = None) -> list[Any]:
        return list(map(dict.get, self.items, itertools.repeat(key), itertools.repeat(default)))

    def refusal(self, key: str, is_right: Callable[[Any], bool], expected: str) -> FileFormatError:
        row, item = next((row, item) for row, item in enumerate(self.items) if not is_right(item.get(key, _REQUIRED)))
        if key not in item:
            return FileFormatError(f"{self._name(row)} has no {key!r}")
        return wrong(f"{key!r} of {self._name(row)}", item[key], expected)

    def numbers(self, key: str, default: int = _REQUIRED, *, below: int = LARGEST_ADDRESS) -> Ints:
        """Reads one key of every record as a whole number from 0 up, with the default where the key is absent."""

        def is_right(value: object) -> bool:
            if value is _REQUIRED:
                return default is not _REQUIRED
            return isinstance(value, int) and (0 <= value < below or value == default)

        try:
            column = np.frombuffer(array.array("q", self.values(key, default)), np.int64)
            if not len(column) or (is_right(int(column.max())) and is_right(int(column.min()))):
                return column
        except (TypeError, OverflowError):
            pass
        raise self.refusal(key, is_right, f"a whole number from 0 to 2**{below.bit_length() - 1}")

    def ids(self, key: str, catalogue: "Catalogue[Any]", default: object = _REQUIRED) -> Ints:
        values = self.values(key, default)
        try:
            return catalogue.ids(values)
        except (TypeError, ValueError):

            def is_right(value: object) -> bool:
                return catalogue.accepts(default if value is _REQUIRED else value)

            raise self.refusal(key, is_right, catalogue.expected) from None


class Catalogue(Generic[V]):
    """Numbers the distinct values of a field. `None` stands for an absent one, and gets -1."""

    def __init__(self, is_right: Callable[[Any], bool], expected: str, known: Sequence[V] = ()) -> None:
        self._is_right = is_right
        self.expected = expected
        self._ids: dict[V | None, int] = {None: -1} | {value: number for number, value in enumerate(known)}

    @property
    def values(self) -> list[V]:
        return [value for value in self._ids if value is not None]

    def accepts(self, value: object) -> bool:
        return value is None or self._is_right(tuple(value) if isinstance(value, list) else value)

    def ids(self, values: list[Any]) -> Ints:
        try:
            distinct = dict.fromkeys(values)
        except TypeError:  # JSON has lists for tuples
            values = [tuple(value) if isinstance(value, list) else value for value in values]
            distinct = dict.fromkeys(values)
        for value in distinct:
            if not self.accepts(value):
                raise ValueError(value)
            self._ids.setdefault(value, len(self._ids) - 1)
        if len(distinct) == 1:
            return np.full(len(values), self._ids[values[0]])
        return np.fromiter(map(self._ids.__getitem__, values), np.int64, len(values))
