"""Measures the exact peak of a block of code, without resetting torch's counters."""

import contextlib
from dataclasses import dataclass, replace
from typing import Any

from gpudash.analysis.allocator import options, peaks
from gpudash.analysis.allocator.peaks import Peaks
from gpudash.backend import devices
from gpudash.backend.python import garbage_collection
from gpudash.backend.torch import measuring, memory, torch_access
from gpudash.backend.torch.allocation_history import why_no_recording
from gpudash.backend.torch.measuring import CountedSnapshot
from gpudash.model.errors import UnavailableError
from gpudash.model.gpu import Memory
from gpudash.model.result import Result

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

    def __init__(self, index: int | None) -> None:
        self._index, self._recording = index, contextlib.ExitStack()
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

    def __exit__(self, *_: object) -> None:
        with self._recording, garbage_collection.paused():
            self._is_open = False
            self._show(self._read())
            self._start = _NOT_ENDED

    def _replayed(self, indices: list[int]) -> dict[int, Peaks | str]:
        """Gives each GPU's peaks from the history, or why they cannot be had."""
        if isinstance(start := memory.why_no_blocks() or self._start, str):
            return dict.fromkeys(indices, start)
        if measuring.allocation_counts() == start.counts:
            return dict.fromkeys(indices, Peaks(0, 0))
        if (end := measuring.counted_snapshot(with_history=True)) is None:
            return dict.fromkeys(indices, _RACED)
        in_force = options.stated_in(end.snapshot["allocator_settings"], has_mapped=False, memory_fraction=1)

        def of_device(index: int) -> Peaks | str:
            count = end.counts[index] - start.counts.get(index, 0)
            entries = peaks.since_last_allocations(end.snapshot["device_traces"][index], count)
            segments = [each for each in start.snapshot["segments"] if each["device"] == index]
            return _HISTORY_TOO_SHORT if entries is None else peaks.of_entries(segments, entries, in_force)

        return {index: of_device(index) for index in indices}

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

    def _read(self) -> _Figures:
        after = {index: each for index, each in _counters().items() if self._index in (None, index)}
        if not after:
            return _unknown(torch_access.why_cuda_is_off() or "this process has not used that GPU")
        replayed = self._replayed(list(after))
        found = (self._of_device(index, each, replayed[index]) for index, each in after.items())
        return max(
            found,
            key=lambda each: (each.peak_increase_bytes is None, each.peak_increase_bytes, abs(each.change_bytes or 0)),
        )

    def to_dict(self) -> dict[str, Any]:
        """Gives the figures in the types that JSON has."""
        return self._figures.to_dict()

    def __repr__(self) -> str:
        return repr(self._figures)

    def _repr_html_(self) -> str:
        return self._figures._repr_html_()


def measure(device: object = None) -> Measurement:
    """Measures a block's exact peak and change in allocated memory, as in `with gpudash.measure() as m:`.

    It records allocations during the block, which slows them. It resets none of torch's counters, and needs no sampler.

    Args:
        device: An index, "cuda:0" or a `torch.device`. By default, the GPU on which the block needed most.

    Returns:
        A context manager that has `peak_bytes` and `change_bytes` once the block has ended, even by an error.

    Raises:
        UnknownDeviceError: There is no such GPU.
    """
    if device is None:
        return Measurement(None)
    found = devices.resolve_for_cuda(device)
    if found.index is None:
        raise UnavailableError(f"Nothing can be measured on this GPU: {found.missing['index']}.")
    return Measurement(found.index)
