"""Reads stacks as their user would: by their own lines, with torch's and C++ frames folded away."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gpudash.analysis.code_owners import PACKAGES, Owner, owner_of, path_of
from gpudash.analysis.packing import Mask
from gpudash.analysis.snapshot.tables import Tables
from gpudash.model.snapshot import Frame

NO_STACK_LABEL = "(no stack: backward, or before recording)"
_LABEL_CHARACTERS = 120
_MOST_FOLDERS = 8
_FEWEST_LIBRARY_FRAMES = 2  # one is a helper, which says no more than the line that called it
_BACKWARD_NODE = re.compile(r"torch::autograd::(?:generated::)?(\w+Backward\d*|AccumulateGrad)::")


def _short_paths(frames: Iterable[Frame]) -> dict[str, str]:
    """Gives each file its name, after as many of its folders as tell it apart from its namesakes."""
    paths = {
        frame.filename: tuple(path_of(frame).split("/")) for frame in frames if not PACKAGES.search(path_of(frame))
    }
    depths = range(1, _MOST_FOLDERS + 2)
    sharing = Counter((depth, parts[-depth:]) for parts in set(paths.values()) for depth in depths)
    return {
        file: "/".join(parts[-next((each for each in depths if sharing[each, parts[-each:]] == 1), len(parts)) :])
        for file, parts in paths.items()
    }


def label_of(frame: Frame, names: Mapping[str, str]) -> str:
    """Gives the short text by which a frame is shown. `names` has the short names of cells and files."""
    if owner_of(frame) == Owner.NATIVE:
        node = _BACKWARD_NODE.search(frame.name)
        return f"backward: {node[1]}" if node else "C++"
    *outside, in_package = PACKAGES.split(path_of(frame))
    file = in_package if outside else names.get(frame.filename) or in_package.rpartition("/")[2]
    return f"{file[-_LABEL_CHARACTERS:]}:{frame.line} {frame.name[:_LABEL_CHARACTERS]}"


def library_frame(stack: Sequence[Frame]) -> Frame | None:
    """Gives the innermost frame of a library, or else of torch, that the user's line has called."""
    inner = list(itertools.takewhile(lambda frame: owner_of(frame) != Owner.USER, stack))
    best = min(inner, key=owner_of, default=None)
    return best if best and owner_of(best) <= Owner.TORCH and len(inner) < len(stack) else None


class Site(NamedTuple):
    """The line of code under which an allocation is counted."""

    label: str
    frame: Frame | None
    library_frame: Frame | None = None
    """Where the user's line only starts a library's work, as `trainer.train()` does."""


class Sites:
    """The call site of every stack: its innermost frame of the most telling owner, and of a library below it."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self.file_names = _short_paths(tables.frames) | dict(tables.cells)
        self.owners = list(map(owner_of, tables.frames))
        self.labels = [label_of(frame, self.file_names) for frame in tables.frames]
        """By frame."""
        found: dict[Site, int] = {}
        sites = map(self._site, range(len(tables.stack_ends)))
        self.of_stack = np.array([found.setdefault(site, len(found)) for site in sites], np.int64)
        self.all = list(found)

    def _telling(self, frames: list[int]) -> int:
        best = min(frames, key=self.owners.__getitem__)
        if self.owners[best] < Owner.LAUNCHER:
            return best
        return next((frame for frame in frames if self.labels[frame].startswith("backward: ")), best)

    def _site(self, stack: int) -> Site:
        if not (frames := self._tables.frames_of(stack)):
            return Site(NO_STACK_LABEL, None)
        best = self._telling(frames)
        in_library = [each for each in frames[: frames.index(best)] if self.owners[each] == Owner.LIBRARY]
        if len(in_library) >= _FEWEST_LIBRARY_FRAMES:
            label = f"{self.labels[best]} > {self.labels[in_library[0]]}"
            return Site(label, self._tables.frames[best], self._tables.frames[in_library[0]])
        return Site(self.labels[best], None if self.owners[best] == Owner.NATIVE else self._tables.frames[best])

    def path(self, stack: int) -> list[str]:
        """Gives a stack's labels for a flame graph, outermost first: the frames outside torch, and then the last of
        torch's.
        """
        frames, owners = self._tables.frames_of(stack), self.owners
        python = [frame for frame in reversed(frames) if owners[frame] <= Owner.TORCH]
        first = next((place for place, frame in enumerate(python) if owners[frame] == Owner.USER), 0)
        kept = [frame for frame in python[first:-1] if owners[frame] < Owner.TORCH] + python[-1:]
        unrecursed = [label for label, _ in itertools.groupby(self.labels[frame] for frame in kept)]
        return unrecursed or [self.all[self.of_stack[stack]].label]

    def stacks_with(self, text: str) -> Mask:
        """Marks the stacks in which a frame's file, function or label contains the text, in upper or lower case."""
        text = text.lower()
        frames = zip(self._tables.frames, self.labels, strict=True)
        hits = [text in f"{frame.filename}:{frame.line} {frame.name}\n{label}".lower() for frame, label in frames]
        return any_in_stack(self._tables, hits)


def any_in_stack(tables: Tables, by_frame: list[bool]) -> Mask:
    counts = np.concatenate([[0], np.cumsum(np.array(by_frame, bool)[tables.stack_frames])])
    return np.diff(counts[tables.stack_ends], prepend=0) > 0


class ModelCall(NamedTuple):
    """How a stack leads through a model to one of its submodules."""

    caller: tuple[int, ...]
    """The frames outside the model."""
    line: int
    """The frame of the model's own `forward`."""


def model_calls(tables: Tables) -> Callable[[int], ModelCall | None]:
    """Gives a function that says how a stack enters a submodule, if it does."""
    is_call = [frame.name == "_call_impl" for frame in tables.frames]
    is_forward = [frame.name == "forward" for frame in tables.frames]

    @functools.cache
    def of_stack(stack: int) -> ModelCall | None:
        frames = tables.frames_of(stack)
        forwards = [place for place, frame in enumerate(frames) if is_forward[frame]]
        if not forwards or not any(is_call[frame] for frame in frames[: forwards[-1]]):
            return None
        return ModelCall(tuple(frames[forwards[-1] + 1 :]), frames[forwards[-1]])

    return of_stack
