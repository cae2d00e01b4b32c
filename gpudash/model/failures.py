"""Keeps track of the failures that gpudash swallows so that they cannot harm the watched program.

Each is counted for the System report and goes to the `gpudash.failures` logger at the level DEBUG. `GPUDASH_DEBUG=1`
prints them to stderr, and `GPUDASH_DEBUG=PATH` appends them to that file.
"""

import contextlib
import logging
import os
from collections import Counter
from collections.abc import Iterator

from gpudash.model.errors import GpudashError

counts: Counter[str] = Counter()
"""How often each activity has failed in this process."""

_logger = logging.getLogger("gpudash.failures")


def _debug_handler() -> logging.Handler | None:
    target = os.environ.get("GPUDASH_DEBUG", "")
    if target in ("", "0"):
        return None
    handler = logging.StreamHandler() if target == "1" else logging.FileHandler(target, encoding="utf-8")
    handler.setFormatter(logging.Formatter("gpudash, pid %(process)d: %(message)s"))
    return handler


def note(doing: str, error: Exception) -> None:
    """Records that `doing`, such as "sending an update", has failed.

    The sampler can repeat a failure ten times a second, so only the 1st, 10th, 100th and so on are logged.
    """
    counts[doing] += 1
    if str(count := counts[doing]).rstrip("0") != "1":
        return
    with contextlib.suppress(Exception):  # a log that cannot be written must not harm the program either
        if not _logger.handlers and (handler := _debug_handler()):
            _logger.addHandler(handler)
            _logger.setLevel(logging.DEBUG)
        _logger.debug("%s failed%s.", doing, f" {count:,} times" * (count > 1), exc_info=error)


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
