"""Keeps track of the failures that gpudash swallows so that they cannot harm the watched program.

Each is counted for the System report and goes to the `gpudash.failures` logger at the level DEBUG. Whatever the program
does to logging, `GPUDASH_DEBUG=1` prints them to stderr, and a value with a slash in it names a file to append them to.
"""

import contextlib
import logging
import os
import sys
import traceback
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from gpudash.model.errors import GpudashError

counts: Counter[str] = Counter()
"""How often each activity has failed in this process."""

_repeats: Counter[tuple[str, type]] = Counter()
_logger = logging.getLogger("gpudash.failures")


def _show_if_debugging(text: str, error: Exception) -> None:
    if (target := os.environ.get("GPUDASH_DEBUG", "")) in ("", "0"):
        return
    report = f"gpudash, pid {os.getpid()}: {text}\n{''.join(traceback.format_exception(error))}"
    if os.sep in target:
        try:
            with Path(target).open("a", encoding="utf-8") as file:
                file.write(report)
        except OSError as trouble:
            report += f"gpudash cannot write to GPUDASH_DEBUG's file: {trouble}\n"
        else:
            return
    sys.stderr.write(report)


def note(doing: str, error: Exception) -> None:
    """Records that `doing`, such as "sending an update", has failed.

    The sampler can repeat a failure ten times a second, so only the 1st, 10th, 100th and so on of each kind are logged.
    """
    counts[doing] += 1
    _repeats[doing, type(error)] += 1
    if str(count := _repeats[doing, type(error)]).rstrip("0") != "1":
        return
    text = f"{doing} failed{f' {count:,} times' * (count > 1)}."
    with contextlib.suppress(Exception):  # a log that cannot be written must not harm the program either
        _show_if_debugging(text, error)
        _logger.debug("%s", text, exc_info=error)


def forget() -> None:
    counts.clear()
    _repeats.clear()


@contextlib.contextmanager
def swallowed(doing: str) -> Iterator[None]:
    """Ends the block at an error and records that error, in place of raising it."""
    try:
        yield
    except Exception as error:
        note(doing, error)


def refusal_for(doing: str, error: Exception) -> str:
    """Puts an error into words for a page or a viewer. One that gpudash did not mean to raise is also recorded."""
    if isinstance(error, GpudashError):
        return str(error)
    note(doing, error)
    return f"{type(error).__name__}: {error}"
