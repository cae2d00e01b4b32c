"""A progress bar for a terminal or a notebook."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any

from gpudash.model.units import printable

_QUIET_SECONDS = 1.5


@contextlib.contextmanager
def progress_bar(name: str) -> Iterator[Callable[[float], None]]:
    """Yields a function that moves a progress bar.

    The bar appears only for a long load, and only where someone can see it.
    """
    due, bar = time.monotonic() + _QUIET_SECONDS, None

    def on_progress(share: float) -> None:
        nonlocal bar
        if bar is None and time.monotonic() >= due:
            bar = _new_bar(name, share)
        if bar is not None:
            bar.update(share - bar.n)

    try:
        yield on_progress
    finally:
        if bar is not None:
            bar.close()


def _new_bar(name: str, share: float) -> Any:
    from tqdm.auto import tqdm  # noqa: PLC0415

    threadless = type("Bar", (tqdm,), {"monitor_interval": 0})
    text = "{l_bar}{bar}| {remaining} left"
    return threadless(desc=printable(name), total=1, initial=share, bar_format=text, leave=False, disable=None)
