"""The part of Python's heap that leads to tensors. It goes by the collector's own view, so it runs no user code."""

import gc
import sys
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import numpy as np

from gpudash.analysis.identities import identities
from gpudash.analysis.packing import Ints

_OBJECTS_AT_ONCE = 10_000
_ALIGNMENT_BITS, _ROW_BITS = 4, 31
_SIEVE_HOLES = 1 << 24
_OUR_REFERENCES = 2  # the dict's, and that of the call that counts


class OutOfTimeError(Exception):
    pass


class Deadline:
    def __init__(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds

    def check(self) -> None:
        if time.monotonic() > self._end:
            raise OutOfTimeError


def _ids(objects: Iterable[object], count: int) -> Ints:
    return np.frombuffer(identities(objects, count), np.intp)


def _keys(ids: Ints) -> Ints:
    """Short enough to sort with a row number beside them. Two that collide only make the search look at more."""
    return ((ids >> _ALIGNMENT_BITS) & 0xFFFFFFFF) << _ROW_BITS


class _Sieve:
    """Lets through all of some ids and few others, far faster than an exact test."""

    def __init__(self, ids: Ints) -> None:
        self._holes = np.zeros(_SIEVE_HOLES, bool)
        self._holes[(ids >> _ALIGNMENT_BITS) & (_SIEVE_HOLES - 1)] = True

    def rows(self, ids: Ints) -> Ints:
        return np.flatnonzero(self._holes[(ids >> _ALIGNMENT_BITS) & (_SIEVE_HOLES - 1)])


def _rows_among(ids: Ints, few: Collection[int]) -> Ints:
    wanted = np.fromiter(few, np.int64)
    rows = _Sieve(wanted).rows(ids)
    return rows[np.isin(ids[rows], wanted)]


def rows_of_types(objects: Sequence[object], is_wanted: Callable[[type], object]) -> list[int]:
    types = _ids(map(type, objects), len(objects))
    examples = np.full(_SIEVE_HOLES >> 8, -1)
    rows, wanted = np.arange(len(types)), []
    while len(rows):  # one object of each type, without sorting a million; types that collide get another round
        slots = (types[rows] >> _ALIGNMENT_BITS) % (len(examples) - 1)
        examples[:] = -1
        examples[slots] = rows
        wanted += [int(types[row]) for row in examples[examples >= 0].tolist() if is_wanted(type(objects[row]))]
        rows = rows[types[rows] != types[examples[slots]]]
    return _rows_among(types, wanted).tolist()


def _references(objects: list[object], targets: _Sieve, deadline: Deadline) -> Ints:
    """Each reference to one of the targets, as its key and its owner's row, sorted."""
    post = object()
    fence, found = [post], []
    for first in range(0, len(objects), _OBJECTS_AT_ONCE):
        deadline.check()
        some = objects[first : first + _OBJECTS_AT_ONCE]
        # One call lists the referents of them all, and the fence marks where each one's end.
        fenced: list[object] = [fence] * (2 * len(some))
        fenced[::2] = some
        referents = gc.get_referents(*fenced)
        ids = _ids(referents, len(referents))
        rows = targets.rows(ids)
        found.append(_keys(ids[rows]) | (np.cumsum(ids == id(post))[rows] + first).clip(max=len(objects) - 1))
    references = np.concatenate(found)
    references.sort()
    return references


def _leading_to(objects: list[object], seeds: list[int], stops: set[int], deadline: Deadline) -> list[int]:
    ids = _ids(objects, len(objects))
    is_stop = np.zeros(len(ids), bool)
    is_stop[_rows_among(ids, stops)] = True
    references, is_closed, rows = _references(objects, _Sieve(ids), deadline), is_stop.copy(), np.array(seeds, np.int64)
    while len(rows):
        deadline.check()
        is_closed[rows] = True
        keys = np.sort(_keys(ids[rows]))
        starts = np.searchsorted(references, keys)
        counts = np.searchsorted(references, keys + ((1 << _ROW_BITS) - 1), "right") - starts
        places = np.arange(counts.sum()) + np.repeat(starts - np.cumsum(counts) + counts, counts)
        owners = references[places] & ((1 << _ROW_BITS) - 1)
        rows = np.unique(owners[~is_closed[owners]])
    return np.flatnonzero(is_closed & ~is_stop).tolist()


class Heap:
    """It keeps its members alive, so it must be cleared."""

    def __init__(self) -> None:
        self.members: dict[int, Any] = {}
        self.children: dict[int, list[int]] = {}
        """What each member refers to among the members."""
        self._reference_counts: list[int] = []

    def fill(self, find_seeds: Callable[[list[object]], list[int]], stops: set[int], deadline: Deadline) -> None:
        """The search does not pass through `stops`, which are namespaces and the like, by id."""
        objects = gc.get_objects()
        try:
            if seeds := find_seeds(objects):
                self.members = {id(objects[row]): objects[row] for row in _leading_to(objects, seeds, stops, deadline)}
        finally:
            objects.clear()
        self._reference_counts = list(map(sys.getrefcount, self.members.values()))
        is_member = self.members.__contains__
        for count, (key, member) in enumerate(self.members.items()):
            if count % _OBJECTS_AT_ONCE == 0:
                deadline.check()
            self.children[key] = list(filter(is_member, map(id, gc.get_referents(member))))

    def garbage(self) -> set[int]:
        """As the collector decides it: members that only other such members refer to."""
        inside = Counter(child for children in self.children.values() for child in children)
        counts = zip(self.members, self._reference_counts, strict=True)
        alive = [key for key, count in counts if count - _OUR_REFERENCES > inside[key]]
        garbage = self.members.keys() - alive
        while alive:
            for child in self.children[alive.pop()]:
                if child in garbage:
                    garbage.remove(child)
                    alive.append(child)
        return garbage

    def clear(self) -> None:
        self.members.clear()
