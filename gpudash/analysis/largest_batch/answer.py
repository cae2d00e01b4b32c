"""Turns a finished search for the largest size into figures and a verdict."""

from collections.abc import Iterator

import numpy as np

from gpudash.analysis.allocator import prediction
from gpudash.analysis.largest_batch.search import SizeSearch
from gpudash.analysis.largest_batch.size_model import SizeModel
from gpudash.model.largest_batch import BatchEstimate
from gpudash.model.units import MIB
from gpudash.model.units import format_bytes as size_of

TOO_FEW_RUNS = "only one size ran, which does not show what grows"
_REFUTED = "a run failed that the smaller runs did not foretell, so they are no guide to other sizes"
_STATE_CHANGED = "The step really ran, so whatever it changes has changed, such as weights and optimizer state."
_FROM_MODEL = ("size_from_first_step", "size_if_expandable", "fixed_bytes", "growing_bytes", "available_bytes")
_PLOTTED_SIZES, _PLOTTED_BEYOND = 60, 1.15
_NOTABLE_GAIN = 1.05


def _answer(search: SizeSearch, size: int) -> str:
    if search.total_bytes:
        outcome = f"a size of {size:,} should fit" if size else f"not even a size of {search.least:,} would fit"
        answer = f"This is a prediction for a GPU of {size_of(search.total_bytes)}: {outcome}."
    elif size in search.fitted:
        answer = f"A size of {size:,} fits, as a real run confirmed."
    else:
        answer = f"A size of {size:,} is predicted to fit. No run was left to confirm it."
    return f"{answer} That is max_size, so more may fit." if size == search.most else answer


def _from_first_step(search: SizeSearch, size: int) -> int:
    if search.prediction("from the first step", most=size) == size:
        return size
    return search.prediction("from the first step", most=size, is_tried=False)


def _if_expandable(search: SizeSearch, size: int, model: SizeModel) -> int | None:
    if model.options.expandable_segments or not model.can_expand:
        return None
    larger = search.prediction("expandable", is_tried=False)
    return larger if larger > _NOTABLE_GAIN * size else None


def _advice(size: int, kept: int, from_first: int, if_expandable: int | None) -> Iterator[str]:
    if kept >= MIB:
        yield f"Each step keeps {size_of(kept)} more, so a longer run will not fit. gpudash.holders() names what does."
    elif from_first < size:
        yield (
            f"In a new process, run one small step first. Otherwise only {from_first:,} is predicted to fit, because "
            "what the first step keeps, such as optimizer state, then breaks up the large blocks."
        )
    if if_expandable:
        yield f"With expandable segments from the start of the process, {if_expandable:,} is predicted to fit."


def _from_runs_alone(search: SizeSearch, device: int) -> BatchEstimate:
    size, reason = max(search.fitted), _REFUTED if search.models else TOO_FEW_RUNS
    verdict, failed = _answer(search, size), min(search.failed, default=0)
    if failed > size + 1:
        verdict += (
            f" It ran out of memory at {failed:,}, which the smaller runs did not foretell, so the largest size is "
            "between the two. To search there, pass them as min_size and max_size."
        )
    return BatchEstimate(
        size=size,
        is_confirmed=True,
        device=device,
        peak_bytes=next(run.peak_bytes for run in reversed(search.runs) if run.size == size),
        **dict.fromkeys(_FROM_MODEL),
        runs=tuple(search.runs),
        verdict=verdict,
        note=_STATE_CHANGED,
        missing=dict.fromkeys(_FROM_MODEL, reason),
    )


def _peaks_to_plot(model: SizeModel, size: int) -> dict[int, int]:
    sizes = np.linspace(1, _PLOTTED_BEYOND * size + 1, _PLOTTED_SIZES).astype(int).tolist()
    return {each: model.peak(each) for each in sizes}


def of_search(search: SizeSearch, device: int) -> tuple[BatchEstimate, dict[int, int]]:
    """Also gives the predicted peak at some sizes. `device` is the GPU to name if there is no model to tell."""
    if not search.models or search.is_refuted:
        return _from_runs_alone(search, device), {}
    size, model = search.answer(), search.limiting_model()
    shown = size or search.least
    peak, fixed, kept = model.peak(shown), model.fixed(shown), model.kept_by_each_step(shown)
    from_first, if_expandable = _from_first_step(search, size), _if_expandable(search, size, model)
    parts = f"{size_of(fixed)} is fixed and {size_of(peak - fixed)} grows with the size"
    verdict = [_answer(search, size), f"Of its peak of {size_of(peak)}, {parts}."]
    estimate = BatchEstimate(
        size=size,
        is_confirmed=not search.total_bytes and size in search.fitted,
        size_from_first_step=from_first,
        size_if_expandable=if_expandable,
        device=model.device,
        peak_bytes=peak,
        fixed_bytes=fixed,
        growing_bytes=peak - fixed,
        available_bytes=model.available(search.total_bytes),
        runs=tuple(search.runs),
        verdict=" ".join([*verdict, *_advice(size, kept, from_first, if_expandable)]),
        note=" ".join([_STATE_CHANGED, *prediction.notes_on_gpu(model.limits, model.options, search.total_bytes)]),
    )
    return estimate, _peaks_to_plot(model, size)
