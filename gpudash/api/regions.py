"""Cells, and regions of the user's own, with what each did to memory."""

import contextlib

from gpudash.api.decorators import BlockOrDecorator
from gpudash.api.paths import PathLike
from gpudash.api.sampling import history
from gpudash.backend.torch.dynamo import call_untraced, is_being_traced
from gpudash.model.errors import InvalidArgumentError, briefly
from gpudash.model.result import Results
from gpudash.model.updates import Span
from gpudash.sampling import lifecycle
from gpudash.sampling.spans import OpenSpan, SpanCollector

_LONGEST_LABEL = 80


class _Region(BlockOrDecorator):
    """A labelled region of code, as `mark` gives it."""

    is_left_out_of_graphs = True

    def __init__(self, label: str) -> None:
        self._label = label
        self._open: list[tuple[SpanCollector, OpenSpan] | None] = []

    # One that was made outside compiled code can still be entered inside it.
    def __enter__(self) -> None:
        if not is_being_traced():
            call_untraced(self._begin)

    def __exit__(self, *_: object) -> None:
        if not is_being_traced():
            call_untraced(self._end)

    def _begin(self) -> None:
        sampler = lifecycle.current()
        self._open.append((sampler.spans, sampler.spans.begin("region", self._label)) if sampler else None)

    def _end(self) -> None:
        if self._open and (opened := self._open.pop()):  # Dynamo may have traced the beginning and not the end
            opened[0].end(opened[1])

    def _for_one_call(self) -> "_Region":
        return _Region(self._label)

    def __repr__(self) -> str:
        return f"<a region yet to be run: use `with gpudash.mark({self._label!r}):`>"


def mark(label: str) -> _Region:
    """Labels a region of code on the graphs, and measures what it does to memory. Without the sampler it does nothing.

    Args:
        label: Its name, of which 80 characters are kept.

    Returns:
        An object to use in a `with` statement or as a decorator.

    Raises:
        InvalidArgumentError: The label is empty or is not text.
    """
    if is_being_traced():  # Dynamo can carry this across a graph break, and a class of ours it cannot
        return contextlib.nullcontext()  # type: ignore[return-value]
    if not isinstance(label, str) or not label:
        raise InvalidArgumentError(f'A region needs a label, such as mark("eval"), not {briefly(label)}.')
    return _Region(label[:_LONGEST_LABEL])


def spans(device: object = None, *, source: PathLike | int | None = None) -> Results[Span]:
    """Lists the cells and marked regions that have ended.

    Args:
        device: An index, "cuda:0", a `torch.device`, a UUID or one of `devices()`. By default the current GPU, or with
            a `source` the first that it uses.
        source: A published process's pid or a recording's path, to ask in place of this process.

    Returns:
        Each with its duration in seconds and its change and peak in bytes, oldest first.

    Raises:
        SamplerNotRunningError: Neither `start()` nor a dashboard is running the sampler here.
        UnknownDeviceError: There is no such GPU.
        UnknownJobError: No process of this user is published under that pid.
        FileAccessError: The recording is missing or cannot be read.
        FileFormatError: The file is no recording, or is damaged.
    """
    kept = history(device, source=source)
    found = [each for each in kept.marks if isinstance(each, Span)]
    return Results(
        found, kept.note if found else "No cell or gpudash.mark() region has ended since the sampler started."
    )
