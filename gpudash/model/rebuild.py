"""Turns JSON back into results. It may come from a file, so every field is checked against its annotation."""

import dataclasses
import functools
import types
import typing
from collections.abc import Mapping
from typing import Any, Literal, TypeVar

from gpudash.model.errors import briefly

T = TypeVar("T")

_hints = functools.cache(typing.get_type_hints)


def rebuild(kind: type[T], plain: object) -> T:
    """Fields that this version does not know are passed over. Raises `TypeError`."""
    return _rebuilt(kind, plain)  # type: ignore[no-any-return]


def _first_fitting(kinds: tuple[Any, ...], plain: object) -> Any:
    for kind in kinds[:-1]:
        try:
            return _rebuilt(kind, plain)
        except TypeError:
            pass
    return _rebuilt(kinds[-1], plain)


def _rebuilt(kind: Any, plain: Any) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return _first_fitting(arguments, plain)
    if origin is tuple and isinstance(plain, list):
        kinds = arguments[:1] * len(plain) if arguments[-1] is ... else arguments
        if len(kinds) == len(plain):
            return tuple(map(_rebuilt, kinds, plain))
    if origin is Mapping and isinstance(plain, dict):
        return {key: _rebuilt(arguments[1], item) for key, item in plain.items()}
    if dataclasses.is_dataclass(kind) and isinstance(kind, type) and isinstance(plain, dict):
        names = [field.name for field in dataclasses.fields(kind) if field.name in plain]
        return kind(**{name: _rebuilt(_hints(kind)[name], plain[name]) for name in names})
    if hasattr(kind, "_fields") and isinstance(plain, list):
        return kind(*map(_rebuilt, _hints(kind).values(), plain))
    if type(plain) is kind or (kind is float and type(plain) is int) or (origin is Literal and plain in arguments):
        return plain
    raise TypeError(f"{briefly(plain)} stands where a {getattr(kind, '__name__', kind)} belongs")
