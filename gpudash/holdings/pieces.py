"""Splits a name into names for what is inside it, such as `trainer.cache["x"]` or `model.outputs`."""

import collections
import functools
import sys
import types
from collections.abc import Iterator
from typing import Any

from gpudash.analysis.code_owners import Owner, owner_of
from gpudash.backend.python import inside
from gpudash.backend.python.inside import derives
from gpudash.backend.torch import modules
from gpudash.backend.torch.tensors import ObjectKind, TensorReader
from gpudash.holdings.heap import Heap
from gpudash.holdings.names import Name, Removal, is_users_function
from gpudash.model.snapshot import Frame

_MOST_ITEMS, _MOST_ATTRIBUTES, _MOST_NAMES_PER_VARIABLE, _MOST_NAMES_PER_MODEL = 8, 32, 64, 512
_CACHED_FUNCTION = type(functools.cache(len))
_CLEARABLE = (list, dict, set, collections.deque)


def _is_a_librarys(cls: type) -> bool:
    file = inside.instance_dict(sys.modules.get(inside.module_of_class(cls))).get("__file__")
    return type(file) is str and owner_of(Frame("", file, 1)) in (Owner.LIBRARY, Owner.TORCH)


def _removal(name: Name, selector: str) -> Removal | None:
    """Gives the way to drop one item or attribute. If its container is frozen, that must go as a whole."""
    target, cls = name.target, type(name.target)
    is_frozen = selector[0] == "." and type(inside.namespace_of(cls).get("__delattr__")) is types.FunctionType
    if not name.removal or is_frozen or derives(cls, tuple):
        return name.removal
    removal = Removal(name.text + selector, name.removal.root, slot=(id(target), selector))
    if selector[0] == "." or derives(cls, dict):
        return removal
    # A `del` anywhere but at the end would renumber the later items.
    is_last = derives(cls, list) and selector == f"[{list.__len__(target) - 1}]"
    return removal._replace(way="del last item" if is_last else "assign")


def _emptying(name: Name, text: str, value: Any) -> Name:
    """Names an attribute that its owner's code goes on using, so that it is emptied and not deleted."""
    assert name.removal
    removal = Removal(text, name.removal.root, "assign")
    if type(value) is _CACHED_FUNCTION:
        removal = removal._replace(way="cache_clear", slot=(id(value), ""))
    elif any(derives(type(value), each) for each in _CLEARABLE):
        removal = removal._replace(way="clear", slot=(id(value), ""))
    is_code = type(value) in (types.FunctionType, property)
    return name._replace(text=text, target=value, removal=None if is_code else removal)


def _selectors(module: Any) -> dict[str, str]:
    """Gives the text that selects each submodule, by its name."""
    cls, found = type(module), {}
    is_torchs, is_dict = inside.module_of_class(cls).startswith("torch.nn."), inside.name_of_class(cls) == "ModuleDict"
    for index, name in enumerate(modules.children(module)):
        if is_torchs and name == str(index):
            found[name] = f"[{name!r}]" if is_dict else f"[{name}]"
        else:
            found[name] = f".{name}" if inside.is_name(name) else f".get_submodule({name!r})"
    return found


def _paths(text: str, root: Any) -> Iterator[tuple[str, Any]]:
    """Gives each module of a model with the expression that reaches it."""
    expressions: dict[tuple[str, ...], str] = {(): text}
    for path, module in modules.walk(root):
        expressions.update(((*path, name), expressions[path] + each) for name, each in _selectors(module).items())
        yield expressions[path], module


class Splitter:
    """Gives the finest names that are still few enough to read."""

    def __init__(self, heap: Heap, reader: TensorReader, *, keeps_lists_whole: bool) -> None:
        self._heap, self._reader, self._keeps_lists_whole = heap, reader, keeps_lists_whole

    def split(self, root: Name) -> list[Name]:
        if not root.removal:
            return [root]
        names, index = [(root, False)], 0
        while index < len(names):
            pieces = self._pieces(*names[index]) if len(names[index][0].around) < _MOST_ITEMS else None
            if pieces and len(names) + len(pieces) <= _MOST_NAMES_PER_VARIABLE:
                names[index : index + 1] = pieces
            else:
                index += 1
        return [each for name, is_sealed in names for each in ([name] if is_sealed else self._with_attributes(name))]

    def _pieces(self, name: Name, is_sealed: bool) -> list[tuple[Name, bool]] | None:
        """Names all that the target holds, if that is little. A tensor, a module and an optimizer stay whole.

        Each comes with whether it is sealed: inside a library's object or a private attribute, which a deletion
        would leave broken.
        """
        target, cls, children = name.target, type(name.target), self._heap.children
        is_kept_whole = self._keeps_lists_whole and (derives(cls, list) or derives(cls, collections.deque))
        if self._reader.kind_of(cls) or derives(cls, type) or is_kept_whole:
            return None
        held, own_dict = set(children.get(id(target), ())) - {id(cls)}, id(inside.instance_dict(target))
        if own_dict in held:
            held = held - {own_dict} | set(children[own_dict])
        if len(held) > _MOST_ATTRIBUTES:
            return None
        parts = inside.parts(target, held)
        if held != {id(value) for _, value in parts} or sum(text[0] == "[" for text, _ in parts) > _MOST_ITEMS:
            return None
        around, pieces = name.around | {id(target)}, []
        for text, value in parts:
            seals = is_sealed or text.startswith("._") or _is_a_librarys(cls)
            removal = name.removal if seals else _removal(name, text)
            piece = name._replace(text=name.text + text, target=value, removal=removal, around=around)
            if id(value) not in around:
                pieces.append((piece, seals))
        return pieces

    def _with_attributes(self, name: Name) -> list[Name]:
        """Names what hangs on a class, a cached function or a model's modules, since deleting those is no remedy."""
        target, members = name.target, self._heap.members
        if type(target) is _CACHED_FUNCTION:
            return [_emptying(name, name.text, target)]
        if derives(type(target), type):
            found = [(f"{name.text}.{key}", value) for key, value in list(inside.namespace_of(target).items())]
            unwrapped = [
                (text, each.__func__ if type(each) in (staticmethod, classmethod) else each) for text, each in found
            ]
            attributes = [_emptying(name, text, value) for text, value in unwrapped if id(value) in members]
            return attributes or [name._replace(removal=None)]
        if self._reader.kind_of(type(target)) is not ObjectKind.MODULE:
            return [name]
        tree = list(_paths(name.text, target))
        on_modules = name._replace(around=name.around | {id(module) for _, module in tree}, module=id(target))
        attributes = [
            _emptying(on_modules, f"{text}.{key}", value)
            for text, module in tree
            for key, value in modules.other_attributes(module).items()
            if id(value) in members and self._is_data(key, value)
        ]
        if len(attributes) > _MOST_NAMES_PER_MODEL:
            return [name]
        return [name._replace(around=name.around | {id(each.target) for each in attributes}), *attributes]

    def _is_data(self, key: str, value: Any) -> bool:
        """Gives whether an attribute is a tensor, a container or a table of hooks, and not a part of the model."""
        is_container = any(derives(type(value), each) for each in (*_CLEARABLE, tuple))
        if key.endswith("_hooks"):  # a wrapper such as FSDP has its own there, and cannot work without them
            return is_container and all(map(is_users_function, inside.items_of(value)))
        return is_container or self._reader.is_tensor(value)
