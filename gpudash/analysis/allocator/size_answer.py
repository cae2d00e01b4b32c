"""Turns a finished search for the largest size into figures and a verdict."""

from collections.abc import Iterator

import numpy as np

from gpudash.analysis.allocator.prediction import NO_CONTEXT
from gpudash.analysis.allocator.size_search import SizeSearch
from gpudash.analysis.allocator.sizing import SizeModel
from gpudash.model.largest_batch import BatchEstimate
from gpudash.model.units import format_bytes as size_of

TOO_FEW_RUNS = "only one size ran, which does not show what grows"
_STATE_CHANGED = "The step really ran, so whatever it changes has changed, such as weights and optimizer state."
_FROM_MODEL = ("size_from_first_step", "size_if_expandable", "fixed_bytes", "growing_bytes", "available_bytes")
_PLOTTED_SIZES, _PLOTTED_BEYOND = 60, 1.15
_NEAR, _NOTABLE_GAIN = 1.1, 1.05


def _answer(search: SizeSearch, size: int) -> str:
    failed = min((run.size for run in search.runs if not run.fits), default=0)
    if search.total_bytes:
        outcome = f"a size of {size:,} should fit" if size else f"not even a size of {search.least:,} would fit"
        answer = f"This is a prediction for a GPU of {size_of(search.total_bytes)}: {outcome}."
    else:
        answer = f"A size of {size:,} fits, as a real run confirmed."
    if size == search.most:
        return f"{answer} That is max_size, so more may fit."
    if failed > _NEAR * size + 1 and not search.total_bytes:
        surprise = f"It ran out of memory at {failed:,}, which the smaller runs did not foretell"
        return f"{answer} {surprise}, so the largest size is between the two."
    return answer


def _from_first_step(search: SizeSearch, size: int) -> int:
    if search.prediction("from the first step", most=size) == size:
        return size
    return search.prediction("from the first step", most=size, is_tried=False)


def _if_expandable(search: SizeSearch, size: int) -> int | None:
    if not search.limiting_model().can_expand:
        return None
    larger = search.prediction("expandable", is_tried=False)
    return larger if larger > _NOTABLE_GAIN * size else None


def _advice(size: int, from_first: int, if_expandable: int | None) -> Iterator[str]:
    if from_first < size:
        yield (
            f"In a new process, run one small step first. Otherwise only {from_first:,} is predicted to fit, because "
            "what the first step keeps, such as optimizer state, then breaks up the large blocks."
        )
    if if_expandable:
        yield f"With expandable segments from the start of the process, {if_expandable:,} is predicted to fit."


def _without_model(search: SizeSearch, device: int) -> BatchEstimate:
    size = max(search.fitted)
    return BatchEstimate(
        size=size,
        is_confirmed=True,
        device=device,
        peak_bytes=next(run.peak_bytes for run in reversed(search.runs) if run.fits),
        **dict.fromkeys(_FROM_MODEL),
        runs=tuple(search.runs),
        verdict=_answer(search, size),
        note=_STATE_CHANGED,
        missing=dict.fromkeys(_FROM_MODEL, TOO_FEW_RUNS),
    )


def _peaks_to_plot(model: SizeModel, size: int) -> dict[int, int]:
    sizes = np.linspace(1, _PLOTTED_BEYOND * size + 1, _PLOTTED_SIZES).astype(int).tolist()
    return {each: model.peak(each) for each in sizes}


def of_search(search: SizeSearch, device: int) -> tuple[BatchEstimate, dict[int, int]]:
    """Also gives the predicted peak at some sizes. `device` is the GPU to name if there is no model to tell."""
    if not search.models:
        return _without_model(search, device), {}
    size, model = search.answer(), search.limiting_model()
    peak, fixed = model.peak(size or search.least), model.fixed(size or search.least)
    from_first, if_expandable = _from_first_step(search, size), _if_expandable(search, size)
    parts = (
        f"Of its peak of {size_of(peak)}, {size_of(fixed)} is fixed and {size_of(peak - fixed)} grows with the size."
    )
    lacks_context = search.total_bytes and model.limits.context_bytes is None
    estimate = BatchEstimate(
        size=size,
        is_confirmed=not search.total_bytes,
        size_from_first_step=from_first,
        size_if_expandable=if_expandable,
        device=model.device,
        peak_bytes=peak,
        fixed_bytes=fixed,
        growing_bytes=peak - fixed,
        available_bytes=model.available(search.total_bytes),
        runs=tuple(search.runs),
        verdict=" ".join([_answer(search, size), parts, *_advice(size, from_first, if_expandable)]),
        note=f"{_STATE_CHANGED} {NO_CONTEXT}" if lacks_context else _STATE_CHANGED,
    )
    return estimate, _peaks_to_plot(model, size)
