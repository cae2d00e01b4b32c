"""What is inside an exception, read without running any code of the user's."""

import contextlib
import sys
import traceback
import types
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from gpudash.backend.python import inside

ErrorReference = Callable[[], BaseException | None]


def chain_of(errors: Iterable[Any]) -> list[Any]:
    """Gives these errors or tracebacks, and the errors that caused them or that were being handled at the time."""
    found, waiting = dict[int, Any](), list(errors)
    while waiting:
        if (error := waiting.pop(0)) is not None and id(error) not in found:
            found[id(error)] = error
            links = ("__cause__", "__context__") if inside.derives(type(error), BaseException) else ()
            waiting += [vars(BaseException)[name].__get__(error) for name in links]
    return list(found.values())


def frames_of(error: Any) -> list[types.FrameType]:
    """Gives the frames of an error or a traceback, outermost first."""
    first = vars(BaseException)["__traceback__"].__get__(error) if inside.derives(type(error), BaseException) else error
    return [frame for frame, _ in traceback.walk_tb(first)] if type(first) is types.TracebackType else []


def parts_of(error: BaseException | None) -> list[object]:
    """Gives an error, the entries of its traceback, and their frames."""
    found: list[object] = [] if error is None else [error]
    entry = None if error is None else error.__traceback__
    while entry:
        found += [entry, entry.tb_frame]
        entry = entry.tb_next
    return found


def handled_errors() -> dict[int, BaseException]:
    """Gives the error of each thread that is inside an `except` block, by the thread's id."""
    found: dict[int, Any] = sys._current_exceptions()
    errors = {key: each[1] if type(each) is tuple else each for key, each in found.items()}  # a tuple before 3.12
    return {key: each for key, each in errors.items() if each is not None}


def last_uncaught() -> BaseException | None:
    """Gives the last error that reached the top of a cell or a script, which Python stores."""
    return getattr(sys, "last_value", None)


def message_of(error: BaseException) -> str:
    return " ".join(each for each in vars(BaseException)["args"].__get__(error) if type(each) is str)


def weak_reference(error: BaseException | None) -> ErrorReference:
    """Refers to an error without keeping it, since it keeps the tensors in its frames.

    Python has no weak references to its built-in errors, so one of those is found only while it is stored.
    """
    if error is None:
        return lambda: None
    with contextlib.suppress(TypeError):
        return weakref.ref(error)
    key = id(error), message_of(error)  # an id alone is soon used again
    return lambda: next((each for each in chain_of([last_uncaught()]) if (id(each), message_of(each)) == key), None)
