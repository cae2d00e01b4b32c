"""The names from which a search for holders starts, and how finely a container is named."""

import sys
import types
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from gpudash.analysis.snapshot.sites import Owner, owner_of
from gpudash.backend.python import ipython_access
from gpudash.backend.torch.tensors import TensorReader, derives, namespace_of
from gpudash.holdings import inside
from gpudash.holdings.heap import Heap
from gpudash.model.snapshot import Frame

ANY_TRACEBACK = "stored traceback"
_MOST_ITEMS, _MOST_ATTRIBUTES, _MOST_NAMES_PER_VARIABLE = 8, 32, 64
_HOSTS = ("sys", "builtins", "gpudash", "IPython", "ipykernel", "__main__", "__mp_main__")


class Name(NamedTuple):
    """Something that a user could type or recognize, and the object that it stands for."""

    text: str
    kind: Literal["variable", "local", "output", "traceback", "library", "cycle"]
    target: Any
    deletable: str | None = None
    """What `del` would be given."""
    place: str = ""
    """Of a local."""
    slot: tuple[int, str] | None = None
    """The id of the container that `del` would take it from, and where in that. Aliases have the same."""
    is_amid_list: bool = False
    """Then `del` would renumber the later items."""
    is_cyclic: bool = False
    around: frozenset[int] = frozenset()
    """The containers that it was found in. What is reached only back through them is not this name's."""

    @property
    def is_library_local(self) -> bool:
        return self.kind == "local" and not self.deletable


def _modules() -> dict[str, dict[str, Any]]:
    modules = [(name, module) for name, module in list(sys.modules.items()) if derives(type(module), types.ModuleType)]
    return {name: inside.instance_dict(module) for name, module in modules}


def stops() -> set[int]:
    return {*map(id, _modules().values()), *map(id, ipython_access.own_objects())}


def _package(frame: types.FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _owner(frame: types.FrameType) -> Owner:
    if _package(frame) == "gpudash":
        return Owner.LAUNCHER
    return owner_of(Frame(frame.f_code.co_name, frame.f_code.co_filename, frame.f_lineno or 1))


def _running_locals() -> Iterator[Name]:
    frames = list(sys._current_frames().values())
    while frames:
        frame = frames.pop()
        owner, function = _owner(frame), f"{frame.f_code.co_name}()"
        for name, value in inside.locals_of(frame).items() if owner <= Owner.LIBRARY else ():
            if owner == Owner.USER:
                yield Name(name, "local", value, name, f" in {function}")
            else:  # not the user's to delete, and so named whole
                yield Name(name, "local", value, place=f" in {function} of {_package(frame)}")
        frames += [frame.f_back] if frame.f_back else []
        del frame  # it can be this very one, and the cycle would keep the last value alive


def running_values() -> list[object]:
    return [name.target for name in _running_locals()]


def _tracebacks(errors: list[Any]) -> Iterator[types.TracebackType]:
    seen: set[int] = set()
    while errors:
        if (error := errors.pop()) is None or id(error) in seen:
            continue
        seen.add(id(error))
        if type(error) is types.TracebackType:
            yield error
            errors.append(error.tb_next)
        elif derives(type(error), BaseException):
            errors += [
                getattr(BaseException, name).__get__(error) for name in ("__traceback__", "__context__", "__cause__")
            ]


def _stored() -> Iterator[Name]:
    for traceback in _tracebacks(ipython_access.stored_errors()):
        if _owner(frame := traceback.tb_frame) == Owner.USER:
            for name, value in inside.locals_of(frame).items():
                yield Name(f"{ANY_TRACEBACK}: {name} in {frame.f_code.co_name}()", "traceback", value)
    yield from (Name(ANY_TRACEBACK, "traceback", error) for error in ipython_access.stored_errors())


def _globals(heap: Heap) -> Iterator[Name]:
    modules, shell = _modules(), ipython_access.current_shell()
    outputs = ipython_access.outputs()
    for name, value in list((shell.user_ns if shell else modules.get("__main__", {})).items()):
        if id(value) in heap.members and inside.is_name(name) and name not in outputs:
            yield Name(name, "variable", value, name)
    yield from (Name(name, "output", value) for name, value in outputs.items())
    for module, namespace in modules.items():
        if module.partition(".")[0] not in _HOSTS and not heap.members.keys().isdisjoint(
            map(id, list(namespace.values()))
        ):
            for name, value in list(namespace.items()):
                if id(value) in heap.members and inside.is_name(name) and not name.startswith("__"):
                    yield Name(f"{module}.{name}", "library", value, f"{module}.{name}")


def _may_lose(cls: type, selector: str) -> bool:
    """Gives whether one item or attribute may be deleted from such an object.

    If it is frozen or would be left broken, the whole object must go.
    """
    namespace = namespace_of(cls)
    is_frozen = derives(cls, tuple) or (selector[0] == "." and type(namespace.get("__delattr__")) is types.FunctionType)
    is_torchs = type(module := namespace.get("__module__")) is str and module.startswith("torch.")
    return not (is_frozen or is_torchs or selector.startswith("._"))


def _pieces(name: Name, heap: Heap, reader: TensorReader) -> list[Name] | None:
    """Names for all that the target holds, if they are few. A tensor, a module and an optimizer stay whole."""
    target, cls = name.target, type(name.target)
    if reader.kind_of(cls) or derives(cls, type):
        return None
    held, own_dict = set(heap.children.get(id(target), ())) - {id(cls)}, id(inside.instance_dict(target))
    if own_dict in held:
        held = held - {own_dict} | set(heap.children[own_dict])
    if len(held) > _MOST_ATTRIBUTES:
        return None
    parts = inside.parts(target, held)
    if held != {id(value) for _, value in parts} or sum(text[0] == "[" for text, _ in parts) > _MOST_ITEMS:
        return None
    around, pieces = name.around | {id(target)}, []
    for text, value in parts:
        piece = name._replace(text=name.text + text, target=value, around=around)
        if _may_lose(cls, text):
            is_amid_list = derives(cls, list) and text[0] == "[" and text != f"[{list.__len__(target) - 1}]"
            piece = piece._replace(deletable=piece.text, slot=(id(target), text), is_amid_list=is_amid_list)
        pieces += [piece] * (id(value) not in around)
    return pieces


def _finest(root: Name, heap: Heap, reader: TensorReader) -> list[Name]:
    names, index = [root], 0
    while index < len(names):
        pieces = _pieces(names[index], heap, reader) if len(names[index].around) < _MOST_ITEMS else None
        if pieces and len(names) + len(pieces) <= _MOST_NAMES_PER_VARIABLE:
            names[index : index + 1] = pieces
        else:
            index += 1
    return names


def find(heap: Heap, reader: TensorReader) -> list[Name]:
    roots = [name for name in (*_globals(heap), *_running_locals(), *_stored()) if id(name.target) in heap.members]
    return [name for root in roots for name in (_finest(root, heap, reader) if root.deletable else [root])]
