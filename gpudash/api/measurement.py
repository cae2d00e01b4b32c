"""Measures the exact peak of a block of code, without resetting torch's counters."""

import contextlib
import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from gpudash.analysis.allocator import options, peaks
from gpudash.analysis.allocator.peaks import Peaks
from gpudash.analysis.snapshot import block_sites
from gpudash.analysis.snapshot.contents import Contents
from gpudash.analysis.snapshot.parse import parse
from gpudash.backend import devices
from gpudash.backend.python import garbage_collection
from gpudash.backend.torch import measuring, memory, torch_access
from gpudash.backend.torch.allocation_history import why_no_recording
from gpudash.backend.torch.measuring import CountedSnapshot
from gpudash.model.errors import InvalidArgumentError, MemoryLimitError, UnavailableError, briefly
from gpudash.model.gpu import Memory
from gpudash.model.result import Result
from gpudash.model.units import format_bytes

_HISTORY_ENTRIES = 1_000_000
_NOT_ENDED = "the block has not ended"
_HISTORY_TOO_SHORT = "the memory history that is running does not keep all of the block's allocations"
_RACED = "another thread kept allocating while the allocator was being read"


@dataclass(frozen=True, kw_only=True, repr=False)
class _Figures(Result):
    """The fields of a `Measurement`."""

    device: int | None = None
    peak_bytes: int | None = None
    change_bytes: int | None = None
    start_bytes: int | None = None
    peak_increase_bytes: int | None = None
    peak_requested_increase_bytes: int | None = None


def _with_reason(figures: _Figures, reason: str) -> _Figures:
    return replace(figures, missing={name: reason for name, value in vars(figures).items() if value is None})


def _unknown(reason: str) -> _Figures:
    return _with_reason(_Figures(), reason)


def _by_need(figures: _Figures) -> tuple[bool, int, int]:
    return figures.peak_increase_bytes is None, figures.peak_increase_bytes or 0, abs(figures.change_bytes or 0)


def _counters() -> dict[int, Memory]:
    return {index: memory.summarize(memory.stats_of(index)) for index in torch_access.used_devices()}


class Measurement:
    """What a block of code did to one GPU's allocated memory. The figures are there once the block has ended.

    Attributes:
        peak_bytes: The most that was allocated during the block, with what was there before it.
        change_bytes: What was allocated at its end, less what was at its start.
        start_bytes: What was allocated at its start.
        peak_increase_bytes: The peak less the start, which is what the block itself needed.
        peak_requested_increase_bytes: The same, before the allocator's rounding.
        device: The GPU's CUDA index.
        missing: For each figure that is `None`, the reason.
    """

    device: int | None
    peak_bytes: int | None
    change_bytes: int | None
    start_bytes: int | None
    peak_increase_bytes: int | None
    peak_requested_increase_bytes: int | None
    missing: dict[str, str]

    def __init__(self, index: int | None, limits: Mapping[str, float] | None = None) -> None:
        self._index, self._limits, self._recording = index, limits or {}, contextlib.ExitStack()
        self._is_open = False
        self._show(_unknown(_NOT_ENDED))

    def _show(self, figures: _Figures) -> None:
        self._figures = figures
        vars(self).update(vars(figures))

    def __enter__(self) -> "Measurement":
        if self._is_open:
            raise UnavailableError("This measurement is running. Call gpudash.measure() again for a block inside it.")
        self._show(_unknown(_NOT_ENDED))
        reason = why_no_recording()
        self._start: CountedSnapshot | str = reason or CountedSnapshot({"segments": []}, {})
        with garbage_collection.paused():  # so that nothing is freed between the readings
            if not isinstance(self._start, str):
                self._recording.enter_context(measuring.recording(_HISTORY_ENTRIES))
                if torch_access.cuda_started():
                    self._start = measuring.counted_snapshot(with_history=False) or _RACED
            self._before, self._is_open = _counters(), True
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        with self._recording, garbage_collection.paused():
            self._is_open = False
            after = {index: each for index, each in _counters().items() if self._index in (None, index)}
            end = self._end_snapshot() if after else None
            found = {index: self._of_device(index, each, self._replayed(index, end)) for index, each in after.items()}
            unused = _unknown(torch_access.why_cuda_is_off() or "this process has not used that GPU")
            self._show(max(found.values(), key=_by_need, default=unused))
            broken = [] if error_type else [text for each in found.items() for text in self._broken_limits(*each, end)]
            self._start = _NOT_ENDED
        if broken:
            raise MemoryLimitError("\n".join(broken))

    def _end_snapshot(self) -> CountedSnapshot | str | None:
        """Gives `None` if the block has allocated nothing, or the reason if no snapshot can be had."""
        if isinstance(start := memory.why_no_blocks() or self._start, str):
            return start
        if measuring.allocation_counts() == start.counts:
            return None
        return measuring.counted_snapshot(with_history=True) or _RACED

    def _entries(self, index: int, end: CountedSnapshot) -> Sequence[peaks.Raw] | None:
        assert not isinstance(self._start, str)
        count = end.counts[index] - self._start.counts.get(index, 0)
        return peaks.since_last_allocations(end.snapshot["device_traces"][index], count)

    def _replayed(self, index: int, end: CountedSnapshot | str | None) -> Peaks | str:
        """Gives a GPU's peaks from the history, or why they cannot be had."""
        if not isinstance(end, CountedSnapshot):
            return end or Peaks(0, 0)
        if (entries := self._entries(index, end)) is None:
            return _HISTORY_TOO_SHORT
        assert not isinstance(self._start, str)
        in_force = options.stated_in(end.snapshot["allocator_settings"], has_mapped=False, memory_fraction=1)
        segments = [each for each in self._start.snapshot["segments"] if each["device"] == index]
        return peaks.of_entries(segments, entries, in_force)

    def _lines(
        self, index: int, end: CountedSnapshot | str | None, at: Literal["peak", "end"], rise_bytes: int
    ) -> list[str]:
        if not isinstance(end, CountedSnapshot):
            return [f"The lines cannot be named, since {end}."] if end else []
        if (entries := self._entries(index, end)) is None:
            return [f"The lines cannot be named, since {_HISTORY_TOO_SHORT}."]
        found = Contents(parse(end.snapshot, is_brief=True), "").devices.get(index)
        return list(block_sites.lines_of(found, len(entries), at, rise_bytes)) if found else []

    def _broken_limits(self, index: int, figures: _Figures, end: CountedSnapshot | str | None) -> Iterator[str]:
        for name, limit in self._limits.items():
            if (size := getattr(figures, name)) is None:
                raise UnavailableError(f"max_{name} cannot be checked, since {figures.missing[name]}.")
            if size > limit:
                over = f"which is {format_bytes(size - limit)} over the limit of {format_bytes(limit)}"
                if name == "peak_bytes":
                    yield f"cuda:{index} peaked at {format_bytes(size)}, {over}."
                    if start := figures.start_bytes or 0:
                        yield f"  {format_bytes(start):>10} from before the block"
                    lines = self._lines(index, end, "peak", size - start)
                else:
                    yield f"The block left {format_bytes(size)} more allocated on cuda:{index}, {over}."
                    lines = self._lines(index, end, "end", size)
                yield from (f"  {line}" for line in lines)

    def _of_device(self, index: int, after: Memory, replayed: Peaks | str) -> _Figures:
        if after.allocated_bytes is None:
            return _unknown(after.missing["allocated_bytes"])
        before = self._before.get(index, Memory())
        start, record = before.allocated_bytes or 0, after.peak_allocated_bytes or 0
        figures = _Figures(device=index, start_bytes=start, change_bytes=after.allocated_bytes - start)
        if isinstance(replayed, Peaks):
            figures = replace(figures, peak_bytes=start + replayed.allocated, peak_increase_bytes=replayed.allocated)
            return replace(figures, peak_requested_increase_bytes=replayed.requested)
        if record > (before.peak_allocated_bytes or 0):  # the block set a new record, so torch's own counter has it
            figures = replace(figures, peak_bytes=record, peak_increase_bytes=record - start)
        return _with_reason(figures, replayed)

    def to_dict(self) -> dict[str, Any]:
        """Gives the figures in the types that JSON has."""
        return self._figures.to_dict()

    def __repr__(self) -> str:
        return repr(self._figures)

    def _repr_html_(self) -> str:
        return self._figures._repr_html_()


def _checked_limits(**limits: object) -> dict[str, float]:
    checked = {}
    for name, size in limits.items():
        if isinstance(size, numbers.Real) and not isinstance(size, bool) and math.isfinite(size):
            checked[name] = float(size)
        elif size is not None:
            raise InvalidArgumentError(f"max_{name} takes a number of bytes, such as 2 * 2**30, not {briefly(size)}.")
    return checked


def measure(
    device: object = None, *, max_peak_bytes: float | None = None, max_change_bytes: float | None = None
) -> Measurement:
    """Measures a block's exact peak and change in allocated memory, as in `with gpudash.measure() as m:`.

    It records allocations during the block, which slows them. It resets none of torch's counters, and needs no sampler.

    Args:
        device: An index, "cuda:0" or a `torch.device`. By default, the GPU on which the block needed most, and the
            limits then hold for every GPU.
        max_peak_bytes: A limit on `peak_bytes`, which includes what was allocated before the block.
        max_change_bytes: A limit on `change_bytes`. With 0, the block must leave nothing behind.

    Returns:
        A context manager that has `peak_bytes` and `change_bytes` once the block has ended, even by an error.

    Raises:
        UnknownDeviceError: There is no such GPU.
        InvalidArgumentError: A limit is not a number.
        MemoryLimitError: At the block's end, if it broke a limit. It names the lines that held the memory.
        UnavailableError: At the block's end, if a figure that has a limit cannot be had.
    """
    limits = _checked_limits(peak_bytes=max_peak_bytes, change_bytes=max_change_bytes)
    if device is None:
        return Measurement(None, limits)
    found = devices.resolve_for_cuda(device)
    if found.index is None:
        raise UnavailableError(f"Nothing can be measured on this GPU: {found.missing['index']}.")
    return Measurement(found.index, limits)
