"""Finds out how a script ended, which Python does not tell the functions that run at its exit."""

import builtins
import contextlib
import dis
import itertools
import pkgutil
import sys
import textwrap
import threading
import traceback
from typing import Any

from gpudash.backend.python import exceptions

_MOST_CHARACTERS = 400
_EXIT_FUNCTIONS = ((sys, "exit"), (builtins, "exit"), (builtins, "quit"))

_call_numbers = itertools.count()
_uncaught: dict[int, str | None] = {}
"""By the number of the call. A handler that exits again leaves two, of which the later counts."""


def _describe(status: object) -> str | None:
    """Describes an exit status without printing an object of the program's, which could run its code."""
    if status is None or isinstance(status, int):
        return f"exit status {int(status)}" if status else None
    words = [status] if isinstance(status, str) else [type(status).__name__]
    if isinstance(status, BaseException):
        words += [each for each in status.args if isinstance(each, str)]
    return f"exit status 1: {_shortened(': '.join(words))}"


class _ExitWatcher:
    """Lives as long as the traceback of one `sys.exit()`, and so learns whether the program caught it.

    If Python itself drops that traceback, with no code of the program's running, then nothing did.
    """

    def __init__(self, status: object) -> None:
        self._number, self._text = next(_call_numbers), _describe(status)

    def __del__(self) -> None:
        with contextlib.suppress(AttributeError, TypeError):  # late in Python's shutdown, modules are empty
            if sys._getframe().f_back is None and threading.get_ident() == threading.main_thread().ident:
                _uncaught[self._number] = self._text


class _WatchedExit:
    """Stands in for `sys.exit` or the like. It is no function, because a class would make a method of one."""

    def __init__(self, real: Any) -> None:
        self.__wrapped__, self.__doc__ = real, real.__doc__

    def __call__(self, *args: object, **kwargs: object) -> None:
        _watcher = _ExitWatcher(next(iter([*args, *kwargs.values()]), None))
        self.__wrapped__(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, ("sys:exit",)


def install() -> None:
    """Wraps the functions that end a script. A prompt, IPython's too, survives them."""
    for module, name in () if hasattr(sys, "ps1") else _EXIT_FUNCTIONS:
        if callable(real := getattr(module, name, None)) and not isinstance(real, _WatchedExit):
            setattr(module, name, _WatchedExit(real))


def uninstall() -> None:
    for module, name in _EXIT_FUNCTIONS:
        if isinstance(watched := getattr(module, name, None), _WatchedExit):
            setattr(module, name, watched.__wrapped__)


def _shortened(text: str) -> str:
    return textwrap.shorten(text[: 10 * _MOST_CHARACTERS], _MOST_CHARACTERS, placeholder="…")


def _was_uncaught(error: BaseException) -> bool:
    """A debugger or pytest also leaves its errors in `sys.last_value`, but those did not end the outermost frame."""
    if error.__traceback__ is None:
        return isinstance(error, SyntaxError)
    frame = error.__traceback__.tb_frame
    is_outermost = frame.f_back is None and frame.f_code.co_name in ("<module>", "_run_module_as_main")
    return is_outermost and not dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith("RETURN")


def uncaught_error() -> BaseException | None:
    """Gives the error that is ending this script, if any. Call it at the exit."""
    error = exceptions.last_uncaught()
    return error if not hasattr(sys, "ps1") and isinstance(error, BaseException) and _was_uncaught(error) else None


def failure() -> str | None:
    """Describes the error or the status that is ending this script, unless it is ending well. Call it at the exit."""
    if _uncaught:
        return _uncaught[max(_uncaught)]
    if (error := uncaught_error()) is None:
        return None
    first, *rest = "".join(traceback.format_exception_only(error)).strip().splitlines()
    # A message that holds another process's traceback has its point at the end.
    ends = [first, rest[-1]] if "Traceback (most recent call last):" in rest else [" ".join([first, *rest])]
    return " ".join(map(_shortened, ends))
