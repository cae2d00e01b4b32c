"""Finds out how a script ended, which Python does not tell the functions that run at its exit."""

import contextlib
import dis
import functools
import sys
import textwrap
import threading
import traceback

_MOST_CHARACTERS = 400

_real_exit = sys.exit
_uncaught_status: list[str | None] = []


class _ExitWatcher:
    """Lives as long as the traceback of one `sys.exit()`, and so learns whether the program caught it.

    If Python itself drops that traceback, with no code of the program's running, then nothing did.
    """

    def __init__(self, status: object) -> None:
        self._text = None
        if isinstance(status, int):
            self._text = f"exit status {int(status)}" if status else None
        elif status is not None:
            # Anything else is named by its type, since printing it could run the program's code.
            message = status if isinstance(status, str) else type(status).__name__
            self._text = f"exit status 1: {_shortened(message)}"

    def __del__(self) -> None:
        with contextlib.suppress(AttributeError, TypeError):  # late in Python's shutdown, modules are empty
            if sys._getframe().f_back is None and threading.get_ident() == threading.main_thread().ident:
                _uncaught_status[:] = [self._text]


def _exit(status: str | int | None = None, /) -> None:
    _watcher = _ExitWatcher(status)
    _real_exit(status)


def install() -> None:
    """Wraps `sys.exit` in a script. A prompt, IPython's too, survives it."""
    if not hasattr(sys, "ps1") and sys.exit is _real_exit:
        vars(sys)["exit"] = functools.update_wrapper(_exit, sys.exit)


def uninstall() -> None:
    if sys.exit is _exit:
        sys.exit = _real_exit


def _shortened(text: str) -> str:
    return textwrap.shorten(text[: 10 * _MOST_CHARACTERS], _MOST_CHARACTERS, placeholder="…")


def _was_uncaught(error: BaseException) -> bool:
    """A debugger or pytest also leaves its errors in `sys.last_value`, but those did not end the outermost frame."""
    if error.__traceback__ is None:
        return isinstance(error, SyntaxError)
    frame = error.__traceback__.tb_frame
    is_outermost = frame.f_back is None and frame.f_code.co_name in ("<module>", "_run_module_as_main")
    return is_outermost and not dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith("RETURN")


def failure() -> str | None:
    """Describes the error or the status that is ending this script, unless it is ending well. Call it at the exit."""
    if _uncaught_status:
        return _uncaught_status[0]
    error = getattr(sys, "last_value", None)
    if hasattr(sys, "ps1") or not isinstance(error, BaseException) or not _was_uncaught(error):
        return None
    first, *rest = "".join(traceback.format_exception_only(error)).strip().splitlines()
    # A message that holds another process's traceback has its point at the end.
    ends = [first, rest[-1]] if "Traceback (most recent call last):" in rest else [" ".join([first, *rest])]
    return " ".join(map(_shortened, ends))
