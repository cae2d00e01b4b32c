"""What is inside an object or a frame, under the names that the user would type. No user code runs."""

import collections
import inspect
import json
import keyword
import sys
import types
from typing import Any

_NATIVE_DESCRIPTORS = (types.GetSetDescriptorType, types.MemberDescriptorType)
_SEQUENCES: tuple[Any, ...] = (list, tuple, collections.deque)
_LONGEST_KEY = 80
_UNSHARED_REFERENCES = 3  # the frame's, our variable's and the call's


def derives(cls: type, base: type) -> bool:
    """Gives whether `cls` inherits from `base`.

    Unlike `isinstance` and `issubclass`, this asks neither the object nor a metaclass.
    """
    return type.__subclasscheck__(base, cls)


def namespace_of(cls: type) -> Any:
    return type.__dict__["__dict__"].__get__(cls)


def is_name(name: object) -> bool:
    return type(name) is str and name.isidentifier() and not keyword.iskeyword(name)


def name_of_class(cls: type) -> str:
    return str(type.__dict__["__name__"].__get__(cls))


def module_of_class(cls: type) -> str:
    module = namespace_of(cls).get("__module__")
    return module if type(module) is str else ""


def bases_of(cls: type) -> tuple[type, ...]:
    """Gives the class itself and all that it inherits from."""
    return tuple(type.__dict__["__mro__"].__get__(cls))


def instance_dict(thing: object) -> dict[Any, Any]:
    for cls in bases_of(type(thing)):
        descriptor = namespace_of(cls).get("__dict__")
        if any(type(descriptor) is native for native in _NATIVE_DESCRIPTORS):
            found = descriptor.__get__(thing)
            return found if type(found) is dict else {}
    return {}


def attributes(thing: object) -> dict[str, Any]:
    found = {name: value for name, value in list(instance_dict(thing).items()) if is_name(name)}
    for cls in bases_of(type(thing)):
        slots = namespace_of(cls) if "__slots__" in namespace_of(cls) else {}
        for name, slot in slots.items():
            if type(slot) is types.MemberDescriptorType:
                try:
                    found[name] = slot.__get__(thing)
                except AttributeError:
                    continue
    return found


def items_of(thing: Any) -> list[Any]:
    """Gives the items of a list, a tuple or a deque, or the values of a dict. Any other object has none."""
    if derives(type(thing), dict):
        return list(dict.values(thing))
    return next((list(base.__iter__(thing)) for base in _SEQUENCES if derives(type(thing), base)), [])


def length_of(thing: Any) -> int:
    """Gives the length of a list, a tuple, a deque or a dict, and 0 for any other object."""
    return next((base.__len__(thing) for base in (*_SEQUENCES, dict) if derives(type(thing), base)), 0)


def is_module_named(thing: object, name: str) -> bool:
    return thing is sys.modules.get(name, False)


def _literal(key: object) -> str | None:
    if type(key) is str:
        return json.dumps(key, ensure_ascii=False) if len(key) <= _LONGEST_KEY else None
    if type(key) is tuple:
        items = list(map(_literal, key))
        return None if None in items else f"({', '.join(map(str, items))}{',' * (len(items) == 1)})"
    return repr(key) if key is None or type(key) is bool or (type(key) is int and abs(key) < 2**64) else None


def parts(thing: Any, wanted: set[int]) -> list[tuple[str, Any]]:
    """Gives what is inside an object and has one of the wanted ids, each with the text that selects it, such as `[3]`
    or `.cache`.
    """
    cls = type(thing)
    found = [(f".{name}", value) for name, value in attributes(thing).items() if id(value) in wanted]
    if derives(cls, dict):
        keys = ((_literal(key), value) for key, value in list(dict.items(thing)) if id(value) in wanted)
        return found + [(f"[{key}]", value) for key, value in keys if key]
    return found + [(f"[{index}]", value) for index, value in enumerate(items_of(thing)) if id(value) in wanted]


def is_traced() -> bool:
    """Gives whether a debugger or another tracer may write this thread's copies of locals back to their frames.

    That was so before Python 3.13. A profiler in C, such as cProfile, is no function, and writes nothing.
    """
    return sys.version_info < (3, 13) and (callable(sys.gettrace()) or callable(sys.getprofile()))


def locals_of(frame: types.FrameType) -> dict[str, Any]:
    """Gives a function's local variables.

    Before Python 3.13, reading them leaves a copy in the frame, which would outlive a `del`.
    """
    code = frame.f_code
    if not code.co_flags & inspect.CO_OPTIMIZED:
        return {}
    kept = frame.f_locals
    found = {name: kept[name] for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars) if name in kept}
    # If the copy is written back to the frame, what is missing from it is unbound.
    if type(kept) is dict and not (frame.f_trace or is_traced()) and sys.getrefcount(kept) <= _UNSHARED_REFERENCES:
        for name in found:
            del kept[name]
    return found
