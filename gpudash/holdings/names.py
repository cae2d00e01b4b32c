"""The names from which a search for holders starts: variables, locals, outputs and exceptions."""

import sys
import traceback
import types
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from gpudash.analysis.code_owners import Owner, owner_of
from gpudash.analysis.oom.failure import FAILED_CALL, HANDLED, STORED
from gpudash.backend.python import inside, ipython_access
from gpudash.backend.python.exceptions import chain_of, frames_of, handled_errors
from gpudash.holdings.heap import Heap
from gpudash.model.snapshot import Frame

_HOSTS = ("sys", "builtins", "gpudash", "IPython", "ipykernel", "__main__", "__mp_main__")


class Removal(NamedTuple):
    """How code can let go of what a name stands for."""

    target: str
    """The expression that the statement acts on."""
    root: str
    """The variable with which that expression begins."""
    way: Literal["del", "del last item", "assign", "clear", "cache_clear"] = "del"
    slot: tuple[int, str] | None = None
    """The id of the container that it is taken from, and where in that. Aliases have the same."""

    @property
    def key(self) -> object:
        return self.slot or self.target


class Name(NamedTuple):
    """Something that a user could type or recognize, and the object that it stands for."""

    text: str
    kind: Literal["variable", "local", "output", "traceback", "library", "cycle"]
    target: Any
    removal: Removal | None = None
    place: str = ""
    """Of a local."""
    around: frozenset[int] = frozenset()
    """The containers that it was found in. What is reached only back through them is not this name's."""
    module: int | None = None
    """The id of the model on one of whose modules it is an attribute."""

    @property
    def label(self) -> str:
        return self.text + self.place

    @property
    def is_library_local(self) -> bool:
        return self.kind == "local" and not self.removal


def _modules() -> dict[str, dict[str, Any]]:
    listed = list(sys.modules.items())
    return {name: inside.instance_dict(each) for name, each in listed if inside.derives(type(each), types.ModuleType)}


def user_namespace() -> dict[str, Any]:
    shell = ipython_access.current_shell()
    return shell.user_ns if shell else inside.instance_dict(sys.modules.get("__main__"))


def stops() -> set[int]:
    return {*map(id, _modules().values()), *map(id, ipython_access.own_objects())}


def _package(frame: types.FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def owner_of_frame(frame: types.FrameType) -> Owner:
    if _package(frame) == "gpudash":
        return Owner.LAUNCHER
    return owner_of(Frame(frame.f_code.co_name, frame.f_code.co_filename, frame.f_lineno or 1))


def is_users_function(thing: Any) -> bool:
    return type(thing) is types.FunctionType and owner_of(Frame("f", thing.__code__.co_filename, 1)) == Owner.USER


def _locals(frame: types.FrameType) -> Iterator[Name]:
    owner, function = owner_of_frame(frame), f"{frame.f_code.co_name}()"
    for name, value in inside.locals_of(frame).items() if owner <= Owner.LIBRARY else ():
        if owner == Owner.USER:
            yield Name(name, "local", value, Removal(name, name), f" in {function}")
        else:  # not the user's to delete, and so named whole
            yield Name(name, "local", value, place=f" in {function} of {_package(frame)}")


def _running_locals() -> Iterator[Name]:
    frames = list(sys._current_frames().values())
    while frames:
        frame = frames.pop()
        yield from _locals(frame)
        frames += [frame.f_back] if frame.f_back else []
        del frame  # it can be this very one, and the cycle would keep the last value alive


def running_values() -> list[object]:
    return [name.target for name in _running_locals()]


def _of_errors(text: str, errors: list[Any], live: set[int]) -> Iterator[Name]:
    """`live` has the ids of the frames whose locals have better names."""
    for error in errors:
        for frame in frames_of(error):
            if id(frame) not in live and owner_of_frame(frame) == Owner.USER:
                for name, value in inside.locals_of(frame).items():
                    yield Name(f"{text}: {name} in {frame.f_code.co_name}()", "traceback", value)
    yield from (Name(text, "traceback", error) for error in errors)


def _of_failure(error: BaseException) -> Iterator[Name]:
    """Names what an OOM's frames hold as it was when they ran. Inside a model's call, it all has one name."""
    is_in_model = False
    for frame in frames_of(error):
        is_in_model |= frame.f_code.co_name in ("_call_impl", "forward")
        if is_in_model or owner_of_frame(frame) == Owner.TORCH:
            yield from (Name(FAILED_CALL, "local", value) for value in inside.locals_of(frame).values())
        else:
            yield from _locals(frame)


def _in_errors(failure: BaseException | None) -> Iterator[Name]:
    stored, handled = chain_of(ipython_access.stored_errors()), chain_of(handled_errors().values())
    live = {id(frame) for top in sys._current_frames().values() for frame, _ in traceback.walk_stack(top)}
    if failure is not None:
        yield from _of_failure(failure)
        live.update(map(id, frames_of(failure)))
        handled = chain_of([failure])[1:]
        if any(each is failure for each in stored):  # it has taken the place of what was stored at the time
            stored = []
    yield from _of_errors(STORED, stored, live)
    yield from _of_errors(HANDLED, handled, live)


def _globals(heap: Heap) -> Iterator[Name]:
    outputs = ipython_access.outputs()
    for name, value in list(user_namespace().items()):
        if id(value) in heap.members and inside.is_name(name) and name not in outputs:
            yield Name(name, "variable", value, Removal(name, name))
    yield from (Name(name, "output", value) for name, value in outputs.items())
    for module, namespace in _modules().items():
        if module.partition(".")[0] in _HOSTS or heap.members.keys().isdisjoint(map(id, list(namespace.values()))):
            continue
        for name, value in list(namespace.items()):
            if id(value) in heap.members and inside.is_name(name) and not name.startswith("__"):
                yield Name(text := f"{module}.{name}", "library", value, Removal(text, text))


def roots(heap: Heap, failure: BaseException | None) -> list[Name]:
    """Gives the names that lead to a tensor. `failure` is the OOM that is being explained, if any."""
    return [
        name for name in (*_globals(heap), *_running_locals(), *_in_errors(failure)) if id(name.target) in heap.members
    ]
