"""The Python calls that led to a failed allocation, and the objects that they can see."""

import functools
import sys
import threading
import types
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gpudash.analysis.code_owners import Owner
from gpudash.analysis.oom.loops import Position
from gpudash.backend.python import inside
from gpudash.backend.torch.tensors import ObjectKind, TensorReader
from gpudash.holdings import names
from gpudash.model.snapshot import Frame

_DEEPEST_STACK = 200
_DEEPEST_ATTRIBUTE, _MOST_OBJECTS, _MOST_ITEMS = 3, 20_000, 16
_OPAQUE = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType, str, int, float, bytes, type(None))


@dataclass(frozen=True)
class Call:
    """One frame, and where it stood when the allocation failed."""

    frame: types.FrameType
    line: int
    offset: int

    @functools.cached_property
    def owner(self) -> Owner:
        return names.owner_of_frame(self.frame)

    @functools.cached_property
    def variables(self) -> dict[str, Any]:
        """Gives its locals, unless it is the code of Python itself or of a launcher."""
        return inside.locals_of(self.frame) if self.owner <= Owner.TORCH else {}

    @property
    def function(self) -> str:
        return self.frame.f_code.co_name

    @property
    def place(self) -> Frame:
        return Frame(self.function, self.frame.f_code.co_filename, self.line)

    def position(self, *, is_in_model: bool = False) -> Position:
        return Position(self.frame.f_code, self.offset, self.owner == Owner.USER, is_in_model)

    def visible(self) -> dict[str, Any]:
        """Gives its locals, and in the user's code also its globals."""
        return (dict(self.frame.f_globals) if self.owner == Owner.USER else {}) | self.variables


def _upward(frame: types.FrameType | None) -> list[Call]:
    found: list[Call] = []
    while frame and len(found) < _DEEPEST_STACK:
        found.append(Call(frame, frame.f_lineno or 0, frame.f_lasti))
        frame = frame.f_back
    return found


def _is_ours(frame: types.FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith(("gpudash.evidence", "gpudash.sampling", "gpudash.backend"))


def running(*, in_backward: bool) -> tuple[list[Call], int]:
    """Gives the calls that are under way, innermost first, and the thread that began them.

    Autograd's threads and a loader's pool work for another thread, whose calls are then added.
    """
    frame: types.FrameType | None = sys._getframe()
    while frame and _is_ours(frame):
        frame = frame.f_back
    own, this = _upward(frame), threading.get_ident()
    if in_backward and not any(each.function == "_engine_run_backward" for each in own):
        waiting = [key for key, top in sys._current_frames().items() if top.f_code.co_name == "_engine_run_backward"]
    else:
        waiting = [this] if any(each.owner == Owner.USER for each in own) else []
    thread = next(iter(waiting), threading.main_thread().ident or this)
    return own + ([] if thread == this else _upward(sys._current_frames().get(thread))), thread


def of_error(error: BaseException) -> list[Call]:
    """Gives the calls in an error's traceback, innermost first."""
    found, entry = [], error.__traceback__
    while entry:
        found.append(Call(entry.tb_frame, entry.tb_lineno or 0, entry.tb_lasti))
        entry = entry.tb_next
    return found[::-1][:_DEEPEST_STACK]


def within(reader: TensorReader, values: list[Any], most_items: int = _MOST_ITEMS) -> Iterator[Any]:
    """Gives these objects, and those a few attributes or items deep in them, such as a trainer's optimizer.

    It does not look into longer containers.
    """
    seen: set[int] = set()
    for _ in range(_DEEPEST_ATTRIBUTE + 1):
        fresh = {id(each): each for each in values if id(each) not in seen and not _is_opaque(each)}
        seen.update(fresh)
        yield from fresh.values()
        values = []
        for each in fresh.values():
            if len(seen) + len(values) < _MOST_OBJECTS and reader.kind_of(type(each)) in (None, ObjectKind.OPTIMIZER):
                values += inside.items_of(each) if inside.length_of(each) <= most_items else []
                values += list(inside.instance_dict(each).values())


def _is_opaque(thing: object) -> bool:
    return any(inside.derives(type(thing), each) for each in _OPAQUE)


def tensors_in(reader: TensorReader, values: list[Any]) -> list[Any]:
    """Gives the tensors among these values or in their small containers, apart from parameters."""
    for _ in range(2):
        values = [item for each in values for item in (inside.items_of(each)[:_MOST_ITEMS] or [each])]
    return [each for each in values if reader.is_tensor(each) and not reader.is_parameter(each)]
