"""The part of Python's heap that leads to tensors. It goes by the collector's own view, so it runs no user code."""

import gc
import operator
import sys
import time
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import chain, compress, repeat
from typing import Any

import numpy as np

from gpudash.analysis.identities import identities
from gpudash.analysis.packing import Ints

_OBJECTS_AT_ONCE = 10_000
_ALIGNMENT_BITS, _ROW_BITS = 4, 31
_SIEVE_HOLES = 1 << 24
_OUR_REFERENCES = 2  # the dict's, and that of the call that counts


class OutOfTimeError(Exception):
    """A search has passed its deadline."""


class Deadline:
    """The time by which a search must end."""

    def __init__(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds

    @property
    def has_passed(self) -> bool:
        return time.monotonic() > self._end

    def check(self) -> None:
        if self.has_passed:
            raise OutOfTimeError

    def set_aside(self, seconds: float) -> None:
        """Ends the search that much sooner, for work that must follow it."""
        self._end -= seconds


def _ids(objects: Iterable[object], count: int) -> Ints:
    return np.frombuffer(identities(objects, count), np.intp)


def _keys(ids: Ints) -> Ints:
    """Shortens ids so that each sorts with a row number beside it.

    Two that collide only make the search look at more.
    """
    return ((ids >> _ALIGNMENT_BITS) & 0xFFFFFFFF) << _ROW_BITS


class _Sieve:
    """A rough filter for object ids. Lets through all of some ids and few others, far faster than an exact test."""

    def __init__(self, ids: Ints) -> None:
        self._holes = np.zeros(_SIEVE_HOLES, bool)
        self._holes[(ids >> _ALIGNMENT_BITS) & (_SIEVE_HOLES - 1)] = True

    def rows(self, ids: Ints) -> Ints:
        return np.flatnonzero(self._holes[(ids >> _ALIGNMENT_BITS) & (_SIEVE_HOLES - 1)])


def _rows_among(ids: Ints, few: Collection[int]) -> Ints:
    wanted = np.fromiter(few, np.int64)
    rows = _Sieve(wanted).rows(ids)
    return rows[np.isin(ids[rows], wanted)]


def tracked_objects() -> tuple[list[object], list[int]]:
    """All but the tuples, and the ids of those.

    A second reference to a tuple that another thread is still building makes that thread raise. So this is done in one
    native call, during which no other thread can run.
    """
    everything: list[object] = []
    found: list[Any] = []
    is_tuple = bytearray()
    steps = chain(
        map(everything.extend, map(gc.get_objects, [None])),
        map(is_tuple.extend, [map(operator.is_, map(type, everything), repeat(tuple))]),
        # Made only now, so that the list is not among its own items.
        map(found.append, map(list, [map(id, compress(everything, is_tuple))])),
        map(found.append, map(list, [compress(everything, map(operator.not_, is_tuple))])),
        map(list.clear, [everything]),
    )
    deque(steps, maxlen=0)
    return found.pop(), found.pop()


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
    return list(map(int, _rows_among(types, wanted)))


def _references(objects: list[object], ids: Ints, tuple_ids: set[int], deadline: Deadline) -> Ints:
    """Each reference to a tracked object, as that one's key and its owner's row, sorted.

    A tuple that an object refers to is finished, so it joins the objects here.
    """
    post = object()
    fence, found, first = [post], [], 0
    unmet = np.fromiter(tuple_ids, np.int64)
    targets, tuples = _Sieve(np.concatenate([ids, unmet])), _Sieve(unmet)
    while some := objects[first : first + _OBJECTS_AT_ONCE]:
        deadline.check()
        # One call lists the referents of them all, and the fence marks where each one's end.
        fenced: list[object] = [fence] * (2 * len(some))
        fenced[::2] = some
        referents = gc.get_referents(*fenced)
        met = _ids(referents, len(referents))
        rows = targets.rows(met)
        owners = np.cumsum(met == id(post))[rows].clip(max=len(some) - 1) + first
        found.append(_keys(met[rows]) | owners)
        for each in map(referents.__getitem__, rows[tuples.rows(met[rows])].tolist()):
            if id(each) in tuple_ids:
                tuple_ids.remove(id(each))
                objects.append(each)
        first += len(some)
    references = np.concatenate(found)
    references.sort()
    return references


def _leading_to(
    objects: list[object], tuple_ids: set[int], seeds: list[int], stops: set[int], deadline: Deadline
) -> list[int]:
    ids = _ids(objects, len(objects))
    references = _references(objects, ids, tuple_ids, deadline)
    ids = np.concatenate([ids, _ids(objects[len(ids) :], len(objects) - len(ids))])
    is_stop = np.zeros(len(ids), bool)
    is_stop[_rows_among(ids, stops)] = True
    is_closed, rows = is_stop.copy(), np.array(seeds, np.int64)
    while len(rows):
        deadline.check()
        is_closed[rows] = True
        keys = np.sort(_keys(ids[rows]))
        starts = np.searchsorted(references, keys)
        counts = np.searchsorted(references, keys + ((1 << _ROW_BITS) - 1), "right") - starts
        places = np.arange(counts.sum()) + np.repeat(starts - np.cumsum(counts) + counts, counts)
        owners = references[places] & ((1 << _ROW_BITS) - 1)
        rows = np.unique(owners[~is_closed[owners]])
    found: list[int] = np.flatnonzero(is_closed & ~is_stop).tolist()
    return found


class Heap:
    """The objects from which a tensor can be reached. It keeps them alive, so it must be cleared."""

    def __init__(self) -> None:
        self.members: dict[int, Any] = {}
        self.children: dict[int, list[int]] = {}
        """What each member refers to among the members."""
        self._reference_counts: list[int] = []

    def fill(
        self, find_seeds: Callable[[list[object]], list[int]], stops: set[int], unseen: list[object], deadline: Deadline
    ) -> None:
        """The search does not pass through `stops`, which are namespaces and the like, by id.

        `unseen` has what the collector sees no owner of: the locals of running functions. It is emptied.
        """
        objects, tuple_ids = tracked_objects()
        try:
            if seeds := find_seeds(objects):
                rows = _leading_to(objects, set(tuple_ids), seeds, stops | {id(unseen)}, deadline)
                self.members = {id(objects[row]): objects[row] for row in rows}
        finally:
            objects.clear()
            unseen.clear()
        self._reference_counts = list(map(sys.getrefcount, self.members.values()))
        is_member = self.members.__contains__
        for count, (key, member) in enumerate(self.members.items()):
            if count % _OBJECTS_AT_ONCE == 0:
                deadline.check()
            self.children[key] = list(filter(is_member, map(id, gc.get_referents(member))))

    def garbage(self) -> list[list[int]]:
        """Finds the members that only other such members refer to, as the garbage collector would, in groups that hang
        together.
        """
        inside = Counter(child for children in self.children.values() for child in children)
        counts = zip(self.members, self._reference_counts, strict=True)
        alive = [key for key, count in counts if count - _OUR_REFERENCES > inside[key]]
        garbage = self.members.keys() - alive
        while alive:
            for child in self.children[alive.pop()]:
                if child in garbage:
                    garbage.remove(child)
                    alive.append(child)
        neighbours = {key: [child for child in self.children[key] if child in garbage] for key in garbage}
        for key in garbage:
            for child in self.children[key]:
                neighbours.get(child, []).append(key)
        groups = []
        while neighbours:
            groups.append(group := [next(reversed(neighbours))])
            for key in group:  # which grows
                group += neighbours.pop(key, ())
        return [list(set(group)) for group in groups]

    def clear(self) -> None:
        self.members.clear()
