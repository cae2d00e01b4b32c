"""Cells, and regions of the user's own, with what each did to memory."""

import contextlib
from collections.abc import Iterator

from gpudash.api.paths import PathLike
from gpudash.api.sampling import history
from gpudash.live import lifecycle
from gpudash.model.errors import InvalidArgumentError
from gpudash.model.feed import Span
from gpudash.model.result import Results

_LONGEST_LABEL = 80


def mark(label: str) -> "contextlib._GeneratorContextManager[None]":
    """Labels a region on the graphs, as a `with` block or a decorator. Without the sampler it does nothing."""
    if not isinstance(label, str) or not label:
        raise InvalidArgumentError(f'A region needs a label, such as mark("eval"), not {label!r:.80}.')
    return _region(label[:_LONGEST_LABEL])


@contextlib.contextmanager
def _region(label: str) -> Iterator[None]:
    sampler = lifecycle.current()
    span = sampler.spans.begin("region", label) if sampler else None
    try:
        yield
    finally:
        if sampler and span:
            sampler.spans.end(span)


def spans(device: object = None, *, source: PathLike | int | None = None) -> Results[Span]:
    """The cells and marked regions that have ended, oldest first. The arguments are those of `history`."""
    found = [each for each in history(device, source=source).marks if isinstance(each, Span)]
    return Results(found, None if found else "No cell or gpudash.mark() region has ended since the sampler started.")
