"""Turns the outcome of a replay into figures and a verdict."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpudash.analysis.allocator.options import LARGEST_SIZE, AllocatorOptions
from gpudash.analysis.allocator.replay import ReplayOutcome, Shortage
from gpudash.analysis.allocator.replayer import Replayer
from gpudash.analysis.packing import Ints
from gpudash.analysis.snapshot.device_analysis import DeviceAnalysis
from gpudash.analysis.snapshot.device_history import DeviceHistory
from gpudash.analysis.snapshot.tables import NO_STACK
from gpudash.model.errors import InvalidArgumentError, UnavailableError, briefly
from gpudash.model.limits import VARIABLE_KEY, GpuLimits
from gpudash.model.units import GIB, MIB, format_duration
from gpudash.model.units import format_bytes as size_of
from gpudash.model.what_if import ReplayPrediction

_SMALLEST_GPU, _LARGEST_GPU = MIB, LARGEST_SIZE
_VARIABLE, _OLDER_VARIABLE = "PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"
_FIGURES = ("fits", "peak_reserved_bytes", "saves_bytes", "retries", "spare_bytes")
_OF_FAILURE = ("failed_at", "failed_when", "failed_request_bytes", "failed_site")
ROOM_UNKNOWN = "the snapshot does not say how much the GPU had, so give its size"
OWED_TO_THE_START = "the gaps that made the run fail were there before the history starts, so record from earlier on"
_DOES_NOT_FIT = "the run does not fit, under these settings or under the recorded ones"
_STARTS_LATE = (
    "The history starts late, so under other settings what was alive then is placed anew, in a guessed order. "
    "The cache that such a start leaves out is not counted as a saving."
)
_NO_CONTEXT = "What the CUDA context takes is not known, so leave room for it on that GPU."
_NO_FRACTION = "Torch ignores the collection threshold unless a memory fraction is set."
_AFTER_OOM = "What the run would have asked for after that is not known."


def check_total(total_bytes: object) -> int | None:
    if total_bytes is None:
        return None
    is_number = isinstance(total_bytes, int | float | np.integer) and not isinstance(total_bytes, bool)
    if not (is_number and _SMALLEST_GPU <= total_bytes <= _LARGEST_GPU):  # type: ignore[operator]
        raise InvalidArgumentError(
            f"total_bytes takes a GPU's size in bytes, such as 24 * 2**30 for {size_of(24 * GIB)}, "
            f"not {briefly(total_bytes)}."
        )
    return int(total_bytes)  # type: ignore[call-overload,no-any-return]


def why_no_replay(history: DeviceHistory) -> str | None:
    largest = max(history.allocations.size.max(initial=0), history.extents.size.max(initial=0))
    return history.why_no_history or ("its history has a size that no GPU has" if largest > LARGEST_SIZE else None)


def replayer_of(found: DeviceAnalysis) -> Replayer:
    if reason := why_no_replay(found.history):
        raise UnavailableError(f"There is nothing to replay on cuda:{found.history.device}, because {reason}.")
    return found.replayer


def variable_of(replayer: Replayer) -> str:
    return _OLDER_VARIABLE if replayer.stated.get(VARIABLE_KEY) == _OLDER_VARIABLE else _VARIABLE


def why_unfaithful(replayer: Replayer) -> str:
    if replayer.outcome(replayer.options).spare_at_ooms:
        return "the model of the allocator does not run out of memory where this history does"
    return (
        f"the model of the allocator reproduces this history only to {int(100 * replayer.fidelity)}%, "
        "as happens when settings change during the recording or a private pool is deleted"
    )


def notes_on_gpu(limits: GpuLimits, options: AllocatorOptions, total_bytes: int | None) -> Iterator[str]:
    """Says what a prediction for another GPU assumes."""
    if total_bytes and limits.context_bytes is None:
        yield _NO_CONTEXT
    if total_bytes and options.memory_fraction < 1:
        yield f"A memory fraction of {options.memory_fraction:.3g} is assumed there."


class Predictor:
    """One scenario's replay, and what can be said of it."""

    def __init__(self, found: DeviceAnalysis, options: AllocatorOptions, total_bytes: int | None) -> None:
        self.history, self._found, self._options, self._total = found.history, found, options, total_bytes
        self._replayer = replayer = replayer_of(found)
        self._scenario = replayer.scenario(options, total_bytes)
        self._recorded_peak = int(found.history.reserved.max())
        self._knows_room = bool(total_bytes) or replayer.knows_room

    @functools.cached_property
    def _outcome(self) -> ReplayOutcome:
        return self._replayer.outcome(self._options, self._total)

    def _fits(self) -> bool | None:
        """Where the GPU's size is not known, it is known to have had at least what the recorded run reserved."""
        outcome = self._outcome
        if outcome.first_failure:
            is_as_recorded = self._options == self._replayer.options
            return False if self._knows_room or is_as_recorded else None
        return True if self._knows_room or outcome.peak_reserved <= self._recorded_peak else None

    def _saves(self) -> int | None:
        """Compares with the recorded settings on the same GPU."""
        outcome, own = self._outcome, self._replayer.outcome(self._replayer.options, self._total)
        if own.first_failure or outcome.first_failure:
            return None
        before = own.peak_reserved
        if self._scenario.starts_afresh:  # that drops the cache from before the history, whatever the settings
            fresh = self._replayer.outcome(self._replayer.options, self._total, afresh=True)
            before = min(before, max(fresh.peak_reserved, outcome.peak_reserved))
        return before - outcome.peak_reserved

    def _spare(self) -> int:
        outcome = self._outcome
        if outcome.spare_at_ooms:
            return min(outcome.spare_at_ooms.values())
        changes = zip(outcome.moments, outcome.reserved, strict=True)
        return max(0, min(self._scenario.available_at(moment) - reserved for moment, reserved in changes))

    def _failure(self, shortage: Shortage) -> dict[str, Any]:
        requests, at = self._replayer.workload.requests, self.history.place_of(shortage.moment)
        stack = int(requests.stack[shortage.request])
        when = f"at entry {at:,.0f}" if self.history.start_us is None else f"after {format_duration(at)}"
        return {
            "failed_at": at,
            "failed_when": "before the history" if shortage.moment == self._replayer.workload.first_moment else when,
            "failed_request_bytes": int(requests.size[shortage.request]),
            "failed_site": None if stack == NO_STACK else self._found.label(stack),
        }

    def _why_no_figures(self) -> str | None:
        if not self._replayer.is_faithful:
            return why_unfaithful(self._replayer)
        if not self._outcome.first_failure and self._replayer.owes_it_to_a_fresh_start(self._options, self._total):
            return OWED_TO_THE_START
        return None

    def _figures(self) -> tuple[dict[str, Any], dict[str, str]]:
        """Gives the figures that can be had, and the reasons for those that cannot."""
        if reason := self._why_no_figures():
            return {}, dict.fromkeys(_FIGURES, reason)
        outcome, fits, saves = self._outcome, self._fits(), self._saves()
        figures = {"fits": fits, "peak_reserved_bytes": outcome.peak_reserved, "retries": outcome.retries}
        figures |= {"saves_bytes": saves}
        missing = ({"fits": ROOM_UNKNOWN} if fits is None else {}) | (
            {"saves_bytes": _DOES_NOT_FIT} if saves is None else {}
        )
        if outcome.first_failure:
            return figures | ({} if fits is None else self._failure(outcome.first_failure)), missing
        if not self._knows_room:
            return figures, missing | {"spare_bytes": ROOM_UNKNOWN}
        return figures | {"spare_bytes": self._spare()}, missing

    def _verdict(self, figures: dict[str, Any]) -> str:
        if not figures:
            return f"No figure is given, because {self._why_no_figures()}."
        if figures["fits"] is False:
            verb = "ran" if self._options == self._replayer.options and not self._total else "would have run"
            request, site = size_of(figures["failed_request_bytes"]), figures["failed_site"]
            line = f" at {site}" if site else ""
            return f"It {verb} out of memory {figures['failed_when']}, asking for {request}{line}."
        if self._outcome.first_failure:
            return f"It would have needed more than the {size_of(self._recorded_peak)} that the recorded run reserved."
        spare = f", with {size_of(figures['spare_bytes'])} to spare" if "spare_bytes" in figures else ""
        if self._outcome.spare_at_ooms:
            return f"The request that failed would have fitted{spare}. {_AFTER_OOM}"
        peak, retries = f"It would have reserved up to {size_of(figures['peak_reserved_bytes'])}", figures["retries"]
        if saves := figures["saves_bytes"]:
            peak += f", {size_of(abs(saves))} {'less' if saves > 0 else 'more'} than with the recorded settings"
        if retries:
            times = "once" if retries == 1 else f"{retries:,} times"
            return f"{peak}. It would have fitted, but had to release its cache {times}, which stalls the GPU."
        return f"{peak}. It would have fitted{spare}." if spare else f"{peak}."

    def _notes(self) -> Iterator[str]:
        if self._scenario.starts_afresh:
            yield _STARTS_LATE
        if self._options.garbage_collection_threshold and not self._options.collects:
            yield _NO_FRACTION
        yield from notes_on_gpu(self._replayer.limits, self._options, self._total)

    @functools.cached_property
    def prediction(self) -> ReplayPrediction:
        figures, missing = self._figures()
        return ReplayPrediction(
            **dict.fromkeys((*_FIGURES, *_OF_FAILURE)) | figures,
            label=self._options.label_against(self._replayer.options),
            settings=self._options.changes_from(self._replayer.options),
            total_bytes=self._total,
            recorded_peak_reserved_bytes=self._recorded_peak,
            fidelity=self._replayer.fidelity,
            environment=self._options.assignment(variable_of(self._replayer)),
            verdict=self._verdict(figures),
            note=" ".join(self._notes()) or None,
            missing=missing,
        )

    def reserved(self) -> Ints:
        """Gives the model's reserved bytes at each moment, up to the failure that ends the replay."""
        if reason := self._why_no_figures():
            raise UnavailableError(f"There is no curve, because {reason}.")
        return self._outcome.reserved_at(np.arange(min(self._outcome.ended_at, self.history.last_moment) + 1))

    def available(self) -> int | None:
        """Gives what the allocator could have had at the end, if that is known."""
        return self._scenario.available_at(self.history.last_moment) if self._knows_room else None
