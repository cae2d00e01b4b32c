"""Turns the outcome of a replay into figures and a verdict."""

import functools
from typing import Any

import numpy as np

from gpudash.analysis.allocator.options import LARGEST_SIZE, UNLIMITED, Options
from gpudash.analysis.allocator.replay import Outcome, Shortage
from gpudash.analysis.allocator.replayer import Replayer
from gpudash.analysis.packing import Ints
from gpudash.analysis.snapshot.device_analysis import DeviceAnalysis
from gpudash.analysis.snapshot.device_history import DeviceHistory
from gpudash.analysis.snapshot.tables import NO_STACK
from gpudash.model.errors import InvalidArgumentError, UnavailableError, briefly
from gpudash.model.limits import VARIABLE_KEY
from gpudash.model.units import GIB, MIB
from gpudash.model.units import format_bytes as size_of
from gpudash.model.what_if import Prediction

_SMALLEST_GPU, _LARGEST_GPU = MIB, LARGEST_SIZE
_VARIABLE, _OLDER_VARIABLE = "PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"
_FIGURES = ("fits", "peak_reserved_bytes", "saves_bytes", "retries", "spare_bytes")
_OF_FAILURE = ("failed_at", "failed_request_bytes", "failed_site")
ROOM_UNKNOWN = "the snapshot does not say how much the GPU had, so give its size"
_STOPS_EARLY = "the replay stops where it runs out of memory"
STARTS_LATE = (
    "The history starts late, so under other settings what was alive then is placed anew, in a guessed order. "
    "The cache that such a start leaves out is not counted as a saving."
)
NO_CONTEXT = "What the CUDA context takes is not known, so leave about 0.5 GiB of that GPU for it."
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


class Predictor:
    """One scenario's replay, and what can be said of it."""

    def __init__(self, found: DeviceAnalysis, options: Options, total_bytes: int | None) -> None:
        self.history, self._found, self._options, self._total = found.history, found, options, total_bytes
        self._replayer = replayer = replayer_of(found)
        self._scenario = replayer.scenario(options, total_bytes)
        self._recorded_peak = int(found.history.reserved.max())
        self._knows_room = bool(total_bytes) or replayer.knows_room

    @property
    def _outcome(self) -> Outcome:
        return self._replayer.outcome(self._options, self._total)

    def _fits(self) -> bool | None:
        """Where the GPU's size is not known, it is known to have had at least what the recorded run reserved."""
        outcome = self._outcome
        if outcome.first_failure:
            is_as_recorded = self._options == self._replayer.options
            return False if self._knows_room or is_as_recorded else None
        return True if self._knows_room or outcome.peak_reserved <= self._recorded_peak else None

    def _saves(self) -> int:
        """A fresh start drops the cache from before the history, which is no merit of the settings."""
        before, replayer = self._recorded_peak, self._replayer
        if (
            self._scenario.starts_afresh
            and (own := replayer.outcome(replayer.options, afresh=True)).ended_at == UNLIMITED
        ):
            before = min(before, max(own.peak_reserved, self._outcome.peak_reserved))
        return before - self._outcome.peak_reserved

    def _spare(self) -> int:
        outcome = self._outcome
        if outcome.spare_at_ooms:
            return min(outcome.spare_at_ooms.values())
        changes = zip(outcome.moments, outcome.reserved, strict=True)
        return max(0, min(self._scenario.available_at(moment) - reserved for moment, reserved in changes))

    def _failure(self, shortage: Shortage) -> dict[str, Any]:
        requests = self._replayer.workload.requests
        stack = int(requests.stack[shortage.request])
        return {
            "failed_at": self.history.place_of(shortage.moment),
            "failed_request_bytes": int(requests.size[shortage.request]),
            "failed_site": None if stack == NO_STACK else self._found.label(stack),
        }

    def _figures(self) -> tuple[dict[str, Any], dict[str, str]]:
        """Gives the figures that can be had, and the reasons for those that cannot."""
        if not self._replayer.is_faithful:
            return {}, dict.fromkeys(_FIGURES, why_unfaithful(self._replayer))
        outcome, fits = self._outcome, self._fits()
        figures = {"fits": fits, "peak_reserved_bytes": outcome.peak_reserved, "retries": outcome.retries}
        missing = {"fits": ROOM_UNKNOWN} if fits is None else {}
        if outcome.first_failure:
            failure = {} if fits is None else self._failure(outcome.first_failure)
            return figures | failure, missing | {"saves_bytes": _STOPS_EARLY}
        if not self._knows_room:
            return figures | {"saves_bytes": self._saves()}, missing | {"spare_bytes": ROOM_UNKNOWN}
        return figures | {"saves_bytes": self._saves(), "spare_bytes": self._spare()}, missing

    def _place(self, figures: dict[str, Any]) -> str:
        at, site = figures["failed_at"], figures["failed_site"]
        if self._outcome.ended_at == self._replayer.workload.first_moment:
            return "before the history starts"
        when = f"at entry {at:,.0f}" if self.history.start_us is None else f"{at:.3g} s into the history"
        return f"{when}, asking for {size_of(figures['failed_request_bytes'])}" + (f" at {site}" if site else "")

    def _verdict(self, figures: dict[str, Any]) -> str:
        if not figures:
            return f"No figure is given, because {why_unfaithful(self._replayer)}."
        if figures["fits"] is False:
            is_as_recorded = self._options == self._replayer.options and not self._total
            return f"It {'ran' if is_as_recorded else 'would have run'} out of memory {self._place(figures)}."
        if self._outcome.first_failure:
            return f"It would have needed more than the {size_of(self._recorded_peak)} that the recorded run reserved."
        spare = f", with {size_of(figures['spare_bytes'])} to spare" if "spare_bytes" in figures else ""
        if self._outcome.spare_at_ooms:
            return f"The request that failed would have fitted{spare}. {_AFTER_OOM}"
        saves, retries = figures["saves_bytes"], figures["retries"]
        change = (
            f", {size_of(abs(saves))} {'less' if saves > 0 else 'more'} than with the recorded settings"
            if saves
            else ""
        )
        peak = f"It would have reserved up to {size_of(figures['peak_reserved_bytes'])}{change}."
        if retries:
            times = "once" if retries == 1 else f"{retries:,} times"
            return f"{peak} It would have fitted, but had to release its cache {times}, which stalls the GPU."
        return f"{peak} It would have fitted{spare}." if spare else peak

    def _note(self) -> str | None:
        notes = [
            self._scenario.starts_afresh and STARTS_LATE,
            self._total and self._replayer.limits.context_bytes is None and NO_CONTEXT,
        ]
        return " ".join(note for note in notes if isinstance(note, str)) or None

    @functools.cached_property
    def prediction(self) -> Prediction:
        figures, missing = self._figures()
        return Prediction(
            **dict.fromkeys((*_FIGURES, *_OF_FAILURE)) | figures,
            label=self._options.label_against(self._replayer.options),
            settings=self._options.changes_from(self._replayer.options),
            total_bytes=self._total,
            recorded_peak_reserved_bytes=self._recorded_peak,
            fidelity=self._replayer.fidelity,
            environment=self._options.assignment(variable_of(self._replayer)),
            verdict=self._verdict(figures),
            note=self._note(),
            missing=missing,
        )

    def reserved(self) -> Ints:
        """Gives the model's reserved bytes at each moment, up to the failure that ends the replay."""
        if not self._replayer.is_faithful:
            raise UnavailableError(f"There is no curve, because {why_unfaithful(self._replayer)}.")
        return self._outcome.reserved_at(np.arange(min(self._outcome.ended_at, self.history.last_moment) + 1))

    def available(self) -> int | None:
        """Gives what the allocator could have had at the end, if that is known."""
        return self._scenario.available_at(self.history.last_moment) if self._knows_room else None
