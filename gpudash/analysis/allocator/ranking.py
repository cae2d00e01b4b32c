"""Tries the allocator settings that could help a history, ranks them, and says whether the best is worth using."""

import math
from dataclasses import dataclass, replace

from gpudash.analysis.allocator import prediction
from gpudash.analysis.allocator.options import AllocatorOptions
from gpudash.analysis.allocator.prediction import Predictor
from gpudash.analysis.allocator.replayer import Replayer
from gpudash.analysis.snapshot.device_analysis import DeviceAnalysis
from gpudash.model.limits import VARIABLE_KEY
from gpudash.model.units import MIB
from gpudash.model.units import format_bytes as size_of
from gpudash.model.what_if import ReplayPrediction

_SPLIT_SIZES_MIB = (32, 128, 512)
_DIVISIONS = (4, 16)
_COLLECTION_THRESHOLD = 0.8
_HARMLESS_RETRIES = 2
_LEAST_SAVED_SHARE, _LEAST_SAVED_BYTES = 0.05, 40 * MIB  # a smaller gain is not worth a change
_ON_OLDER_TORCH = "Before torch 2.10, the variable is PYTORCH_CUDA_ALLOC_CONF."


@dataclass(frozen=True)
class Ranking:
    """The scenarios, the best first."""

    predictors: list[Predictor]
    environment: str | None
    """The line that sets the best, if that is worth doing."""
    advice: str
    basis: str
    """Says that the figures are predictions, and how good the model is here."""


def split_sizes(replayer: Replayer) -> list[int]:
    """Gives the values of `max_split_size_mb` that torch takes, and that some request of the history reaches."""
    largest = int(replayer.workload.requests.size.max(initial=0))
    return [size for size in _SPLIT_SIZES_MIB if replayer.options.large_segment < size * MIB <= largest]


def candidates(replayer: Replayer) -> list[AllocatorOptions]:
    """Gives the recorded options, torch's defaults, and each one change to those that could matter here."""
    own = replayer.options
    plain = AllocatorOptions(memory_fraction=own.memory_fraction, others=own.others)
    found = [
        own,
        plain,
        replace(plain, expandable_segments=replayer.can_expand),
        *(replace(plain, max_split_size_mb=size) for size in split_sizes(replayer)),
        *(replace(plain, roundup_power2_divisions=count) for count in _DIVISIONS),
        replace(plain, garbage_collection_threshold=_COLLECTION_THRESHOLD) if own.memory_fraction < 1 else plain,
    ]
    return list(dict.fromkeys(found))


def _stalls(each: ReplayPrediction) -> int:
    return each.retries if each.retries and each.retries > _HARMLESS_RETRIES else 0


def _merit(each: ReplayPrediction) -> tuple[float, ...]:
    """Sorts what fits first, then what stalls least, then the lowest peak. Of those that fail, the latest is first."""
    if each.failed_at is not None:
        return 1, -each.failed_at
    if each.peak_reserved_bytes is None or (each.fits is None and each.saves_bytes is None):
        return (2,)
    return 0, _stalls(each), each.peak_reserved_bytes if each.saves_bytes is None else -each.saves_bytes


def _gain(best: ReplayPrediction, own: ReplayPrediction, replayer: Replayer) -> str | None:
    """Says what the best settings would have done better, if that is enough to matter."""
    if not best.fits or best is own:
        return None
    if own.fits is False:
        return best.verdict
    gains, saves, peak = [], best.saves_bytes or 0, best.peak_reserved_bytes or 0
    if saves >= max(_LEAST_SAVED_BYTES, _LEAST_SAVED_SHARE * (own.peak_reserved_bytes or 0)):
        gains.append(f"It would have reserved {size_of(saves)} less, {size_of(peak)} at most.")
    # Retries that go away once the start of a late history is placed anew are no merit of the settings.
    stalls = _stalls(own) and min(
        _stalls(own), replayer.outcome(replayer.options, own.total_bytes, afresh=True).retries
    )
    if stalls > _HARMLESS_RETRIES and 2 * _stalls(best) <= stalls:
        fall = f"from {own.retries:,} to {best.retries:,}"
        gains.append(f"Releases of the cache, which stall the GPU, would have fallen {fall}.")
    return " ".join(gains) or None


def _why_no_change(own: ReplayPrediction, every: list[ReplayPrediction]) -> str:
    if own.peak_reserved_bytes is None:
        return own.verdict
    if own.fits is not False:
        return f"No allocator setting is worth changing. {own.verdict}"
    if any(each.missing.get("fits") == prediction.OWED_TO_THE_START for each in every):
        return f"{own.verdict} A replay cannot tell whether a setting would help: {prediction.OWED_TO_THE_START}."
    return f"None of the settings that were tried makes it fit. {own.verdict}"


def _basis(own: ReplayPrediction, every: list[ReplayPrediction]) -> str:
    if own.peak_reserved_bytes is None:
        return ""
    percent, gpu = (
        math.floor(1000 * own.fidelity) / 10,
        f" for a GPU of {size_of(own.total_bytes)}" if own.total_bytes else "",
    )
    sentences = [
        f"These are predictions{gpu}, from a model that reproduces the recorded run to {percent:g}%.",
        max((each.note or "" for each in every), key=len),
    ]
    if any(each.missing.get("fits") == prediction.ROOM_UNKNOWN for each in every):
        sentences.append(f"Whether a higher peak fits is unknown: {prediction.ROOM_UNKNOWN}.")
    return " ".join(filter(None, sentences))


def rank(found: DeviceAnalysis, total_bytes: int | None) -> Ranking:
    replayer = prediction.replayer_of(found)
    tried = candidates(replayer) if replayer.is_faithful else [replayer.options]
    predictors = [Predictor(found, options, total_bytes) for options in tried]
    own = predictors[0].prediction
    predictors.sort(key=lambda each: _merit(each.prediction))
    best, *_ = every = [each.prediction for each in predictors]
    if gain := _gain(best, own, replayer):
        advice = [f"Start the run with {best.environment} in its environment.", gain]
        advice += [] if VARIABLE_KEY in replayer.stated else [_ON_OLDER_TORCH]
    else:
        advice = [_why_no_change(own, every)]
    return Ranking(
        predictors=predictors,
        environment=best.environment if gain else None,
        advice=" ".join(advice),
        basis=_basis(own, every),
    )
