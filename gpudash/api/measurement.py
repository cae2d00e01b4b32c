"""Measures the exact peak of a block of code, without resetting torch's counters."""

import contextlib
from dataclasses import dataclass
from typing import Any

from gpudash.analysis.allocator import options, peaks
from gpudash.analysis.allocator.peaks import Peaks
from gpudash.backend import devices
from gpudash.backend.python import garbage_collection
from gpudash.backend.torch import allocator, measuring, memory, torch_access
from gpudash.model.errors import UnavailableError
from gpudash.model.gpu import Memory
from gpudash.model.result import Result

_FIGURES = (
    "device",
    "peak_bytes",
    "change_bytes",
    "start_bytes",
    "peak_increase_bytes",
    "peak_requested_increase_bytes",
)
_HISTORY_ENTRIES = 1_000_000
_NOT_ENDED = "the block has not ended"
_HISTORY_TOO_SHORT = "the memory history that is running does not keep all of the block's allocations"


@dataclass(frozen=True, kw_only=True, repr=False)
class _Figures(Result):
    """The fields of a `Measurement`."""

    device: int | None = None
    peak_bytes: int | None = None
    change_bytes: int | None = None
    start_bytes: int | None = None
    peak_increase_bytes: int | None = None
    peak_requested_increase_bytes: int | None = None


def _unknown(reason: str) -> _Figures:
    return _Figures(missing=dict.fromkeys(_FIGURES, reason))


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
        self._has_history = torch_access.load().backends.cuda.is_built() and not memory.why_no_blocks()
        is_started = self._has_history and torch_access.cuda_started()
        with garbage_collection.paused():  # so that nothing is freed between the readings
            self._segments = allocator.take_snapshot(with_history=False)["segments"] if is_started else []
            self._counts, self._before = measuring.allocation_counts() if is_started else {}, _counters()
        if self._has_history:
            self._recording.enter_context(measuring.recording(_HISTORY_ENTRIES))
        self._is_open = True
        return self

    def __exit__(self, *_: object) -> None:
        with self._recording, garbage_collection.paused():
            self._is_open = False
            self._show(self._read())
            self._segments = []

    def _replayed(self, indices: list[int]) -> dict[int, Peaks | None]:
        counts = {index: count - self._counts.get(index, 0) for index, count in measuring.allocation_counts().items()}
        found: dict[int, Peaks | None] = {index: Peaks(0, 0) for index in indices if not counts.get(index)}
        if len(found) < len(indices):
            snapshot = allocator.take_snapshot(with_history=True)
            in_force = options.stated_in(snapshot["allocator_settings"], has_mapped=False, memory_fraction=1)
            for index in set(indices) - found.keys():
                entries = peaks.since_last_allocations(snapshot["device_traces"][index], counts[index])
                segments = [each for each in self._segments if each["device"] == index]
                found[index] = None if entries is None else peaks.of_entries(segments, entries, in_force)
        return found

    def _of_device(self, index: int, after: Memory, replayed: Peaks | None) -> _Figures:
        if after.allocated_bytes is None:
            return _unknown(after.missing["allocated_bytes"])
        before = self._before.get(index, Memory())
        start = before.allocated_bytes or 0
        increase, requested = replayed or (None, None)
        if increase is None and (after.peak_allocated_bytes or 0) > (before.peak_allocated_bytes or 0):
            increase = (after.peak_allocated_bytes or 0) - start  # a new record, so torch's own counter has it
        values = (
            index,
            None if increase is None else start + increase,
            after.allocated_bytes - start,
            start,
            increase,
            requested,
        )
        figures = dict(zip(_FIGURES, values, strict=True))
        reason = memory.why_no_blocks() or _HISTORY_TOO_SHORT
        return _Figures(**figures, missing={name: reason for name, value in figures.items() if value is None})

    def _read(self) -> _Figures:
        after = {index: each for index, each in _counters().items() if self._index in (None, index)}
        if not after:
            return _unknown(torch_access.why_cuda_is_off() or "this process has not used that GPU")
        replayed = self._replayed(list(after)) if self._has_history and not memory.why_no_blocks() else {}
        found = (self._of_device(index, each, replayed.get(index)) for index, each in after.items())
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
