"""Runs a call and describes what came of it, in a form that two processes can compare."""

import numpy as np

import gpudash


def _described(value):
    """With the type of everything in it."""
    if isinstance(value, list | tuple):
        return [type(value).__name__, getattr(value, "note", None), *map(_described, value)]
    if hasattr(value, "__dataclass_fields__"):
        return [type(value).__name__, {name: _described(getattr(value, name)) for name in value.__dataclass_fields__}]
    return {key: _described(each) for key, each in value.items()} if isinstance(value, dict) else value


def outcome(call, source):
    names = {name: getattr(gpudash, name) for name in gpudash.__all__ if name in call and name.islower()}
    try:
        return _described(eval(call.replace("…", "source=source"), names | {"source": source, "np": np}))
    except gpudash.GpudashError as error:
        return [type(error).__name__, str(error)]
