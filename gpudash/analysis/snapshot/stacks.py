"""Gives each distinct frame and stack a number. A trace has millions of frames, and few differ."""

import array
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpudash.analysis.identities import identities
from gpudash.analysis.packing import Ints
from gpudash.analysis.snapshot.fields import listed, wrong
from gpudash.analysis.snapshot.tables import NO_STACK
from gpudash.model.errors import FileFormatError
from gpudash.model.snapshot import Frame

MAX_STACK_FRAMES = 20_000  # Python's own recursion limit is 1,000
_STACKS_AT_ONCE = 2_000
_POINTER_BYTES = np.dtype(object).itemsize


class StackCatalogue:
    """Numbers the distinct frames and stacks.

    It goes by the identity of frames, which torch shares between stacks, so its inputs must outlive it.
    """

    def __init__(self) -> None:
        self._frames: dict[Frame, int] = {}
        self._frames_by_identity: dict[int, int] = {}
        self._stacks: dict[tuple[int, ...], int] = {(): NO_STACK}
        self._stacks_by_identity: dict[bytes, int] = {}

    def ids(self, stacks: Sequence[Any]) -> Ints:
        if not set(map(type, stacks)) <= {list, tuple}:
            stacks = [listed(() if frames is None else frames, "a stack") for frames in stacks]
        found = array.array("q")
        for first in range(0, len(stacks), _STACKS_AT_ONCE):
            found.extend(self._ids(stacks[first : first + _STACKS_AT_ONCE]))
        return np.frombuffer(found, np.int64)

    def _ids(self, stacks: Sequence[Sequence[Any]]) -> list[int]:
        depths = list(map(len, stacks))
        if max(depths) > MAX_STACK_FRAMES:
            raise FileFormatError(f"a stack has {max(depths):,} frames, and the limit is {MAX_STACK_FRAMES:,}")
        together = identities(itertools.chain.from_iterable(stacks), sum(depths))
        edges = itertools.accumulate((_POINTER_BYTES * depth for depth in depths), initial=0)
        keys = [together[start:end] for start, end in itertools.pairwise(edges)]
        known = self._stacks_by_identity
        for key, frames in zip(keys, stacks, strict=True):
            if key not in known:
                known[key] = self._stacks.setdefault(tuple(map(self._frame_id, frames)), len(self._stacks))
        return list(map(known.__getitem__, keys))

    def _frame_id(self, frame: Any) -> int:
        if (number := self._frames_by_identity.get(id(frame))) is None:
            match frame:
                case {"name": str(name), "filename": str(filename), "line": int(line)} if line.bit_length() <= 64:
                    number = self._frames.setdefault(Frame(name, filename, line), len(self._frames))
                case _:
                    raise wrong("a frame", frame, "a dict with a name, a filename and a line")
            self._frames_by_identity[id(frame)] = number
        return number

    def columns(self) -> dict[str, Any]:
        """The fields of `Tables` that hold stacks."""
        return {
            "frames": list(self._frames),
            "stack_frames": np.fromiter(itertools.chain.from_iterable(self._stacks), np.int64),
            "stack_ends": np.cumsum(list(map(len, self._stacks))),
        }
