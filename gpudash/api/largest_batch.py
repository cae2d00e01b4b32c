"""Finds the largest batch size or length that fits, from a few runs of the user's step."""

import contextlib
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from gpudash.analysis.allocator import prediction, size_answer
from gpudash.analysis.allocator.scaling import Run
from gpudash.analysis.allocator.size_search import MOST_RUNS, SizeSearch
from gpudash.analysis.allocator.sizing import MOST_SIZE, SizeModel
from gpudash.analysis.oom import messages
from gpudash.analysis.snapshot import contents, parse
from gpudash.analysis.snapshot.device_history import DeviceHistory
from gpudash.backend import limits
from gpudash.backend.python import garbage_collection
from gpudash.backend.torch import allocator, measuring, memory, step_runs, thread_state, torch_access
from gpudash.model.errors import InvalidArgumentError, UnavailableError, briefly
from gpudash.model.largest_batch import BatchEstimate, BatchRun

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_HISTORY_ENTRIES = 3_000_000
_FIRST_SIZE = 2  # batch normalization refuses a batch of one


class LargestBatch(BatchEstimate):
    """The largest size at which a step fits.

    Attributes:
        size: The batch size or length. On another GPU it is 0 if nothing fits.
        is_confirmed: Whether the step really ran at that size, or a little above it. If not, it is a prediction.
        size_from_first_step: The largest that is predicted to fit with no small step before it, as in a new process.
        size_if_expandable: The largest that is predicted to fit with expandable segments, if that is 5% more.
        device: The CUDA index of the GPU that limits it.
        peak_bytes: The most that tensors are predicted to take at that size.
        fixed_bytes: The part of that peak which is the same at any size, such as weights and optimizer state.
        growing_bytes: The rest of it.
        available_bytes: All that the allocator can have. It leaves gaps, so tensors get somewhat less.
        runs: Each call of the step, with its `size`, whether it `fits`, and its measured `peak_bytes`.
        verdict: The answer, in a sentence or two.
        note: What the search changed, and what it could not know.
    """

    _peak_by_size: dict[int, int]

    def plot(self) -> "Figure":
        """Draws the predicted peak against the size, with the runs and the limit.

        Returns:
            A plotly figure.

        Raises:
            UnavailableError: Only one size ran.
        """
        from gpudash.figures.largest_batch import plot  # noqa: PLC0415

        if not self._peak_by_size:
            raise UnavailableError(f"There is nothing to draw: {size_answer.TOO_FEW_RUNS}.")
        return plot(self, self._peak_by_size)


class _Trials:
    """Runs the step, and turns the allocation history into a model of each GPU that it uses."""

    def __init__(self, step: Callable[[int], object], search: SizeSearch) -> None:
        self._step, self._search = step, search
        self._counts: list[tuple[dict[int, int], dict[int, int]]] = []
        """How many allocations each GPU had had before and after each run that fitted."""
        self.device, self.last_oom = 0, ""

    def _runs_on(self, history: DeviceHistory) -> list[Run]:
        """The history's last allocation is the last that was counted, so counts tell each run's rows."""
        offset = len(history.allocations) - self._counts[-1][1].get(index := history.device, 0)
        sizes = (run.size for run in self._search.runs if run.fits)
        ranges = [(offset + before.get(index, 0), offset + after.get(index, 0)) for before, after in self._counts]
        if ranges[0][0] < (history.allocations.born == 0).sum():
            raise UnavailableError(
                "The allocation history does not hold all the runs. Stop any recording that is running, and any "
                "other thread that allocates on the GPU."
            )
        return [Run(size, np.arange(*rows)) for size, rows in zip(sizes, ranges, strict=False)]

    def _histories(self) -> list[tuple[DeviceHistory, list[Run]]]:
        """Gives each GPU that the last run allocated on."""
        before, after = self._counts[-1]
        used = [index for index, count in after.items() if count > before.get(index, 0)]
        if not used:
            raise InvalidArgumentError(
                "The step allocated nothing on a GPU. It should make its batch there, and run it."
            )
        with garbage_collection.paused():
            snapshot = allocator.take_snapshot(with_history=True)
            limits.add_to(
                snapshot, {each: replace(limits.read(each), room_bytes=step_runs.room(each)) for each in used}
            )
            found = contents.Contents(parse.parse(snapshot), "").devices
        return [(found[index].history, self._runs_on(found[index].history)) for index in used]

    def _note_success(self, size: int) -> int | None:
        search = self._search
        search.runs.append(BatchRun(size=size, fits=True, peak_bytes=None))
        histories, room_for_growth, peaks = self._histories(), float("inf"), {}
        for history, runs in histories:
            requested = history.requested[runs[-1].moment_before(history) :]
            start, peaks[history.device] = int(requested[0]), int(requested.max())
            available = min(step_runs.room(history.device), limits.allowed(history.device))
            room_for_growth = min(room_for_growth, (available - start) / max(1, peaks[history.device] - start))
        self.device = max(peaks, key=peaks.__getitem__)
        search.runs[-1] = BatchRun(size=size, fits=True, peak_bytes=peaks[self.device])
        if len(search.runs) == 1:
            return search.after_first(room_for_growth)
        if all(run.fits for run in search.runs) and [run.size for run in search.runs] == sorted(set(search.fitted)):
            used = [(history, [run for run in runs if len(run.rows)]) for history, runs in histories]
            search.models = [SizeModel(history, runs) for history, runs in used if len(runs) > 1]
        return search.after_success()

    def run(self, size: int) -> int | None:
        """Runs the step once, and gives the size to run next."""
        step_runs.release_unused()
        before, spare = measuring.allocation_counts(), self._spare()
        message = step_runs.run(self._step, size)
        if message is None:
            self._counts.append((before, measuring.allocation_counts()))
            return self._note_success(size)
        step_runs.release_unused()
        self._search.runs.append(BatchRun(size=size, fits=False, peak_bytes=None))
        self.last_oom, stated = message.partition("\n")[0], messages.figures_in(message)
        return self._search.after_oom(stated and stated.allocated + stated.requested, max(0, spare - self._spare()))

    def _spare(self) -> int:
        if not self._search.models:
            return 0
        return step_runs.room(self.device) - int(memory.summarize(memory.stats_of(self.device)).allocated_bytes or 0)


def _result(search: SizeSearch, trials: _Trials) -> LargestBatch:
    if not search.fitted or (search.total_bytes and not search.models):
        sizes = " and ".join(str(run.size) for run in search.runs if not run.fits)
        why = f"it ran out of memory at size {sizes}. {trials.last_oom}" if sizes else f"{size_answer.TOO_FEW_RUNS}."
        raise UnavailableError(f"The step cannot be sized on this GPU, because {why}")
    estimate, peak_by_size = size_answer.of_search(search, trials.device)
    result = LargestBatch(**vars(estimate))
    object.__setattr__(result, "_peak_by_size", peak_by_size)
    return result


def _checked_size(name: str, size: object, least: int) -> int:
    if isinstance(size, bool) or not isinstance(size, int | np.integer) or not least <= size <= MOST_SIZE:
        raise InvalidArgumentError(f"{name} takes a whole number of at least {least}, not {briefly(size)}.")
    return int(size)


def largest_batch(
    step: Callable[[int], object], *, total_bytes: int | None = None, min_size: int = 1, max_size: int | None = None
) -> LargestBatch:
    """Finds the largest batch size or length at which `step(size)` fits, in at most six runs of it.

    It runs the step at a few small sizes, predicts its memory at any size, and tries the answer. The runs are real, so
    weights, optimizer state and the random state change. It starts CUDA, and empties the allocator's cache.

    Args:
        step: A function that makes a batch of that size and runs one whole step on it.
        total_bytes: The memory of another GPU to answer for. The answer is then a prediction, and is not tried.
        min_size: The smallest size that the step accepts. The first run is at this size or 2, whichever is larger.
        max_size: The largest that it accepts, such as a model's longest sequence.

    Returns:
        The size, its predicted peak, what is fixed and what grows, and each run.

    Raises:
        InvalidArgumentError: An argument is not accepted, or the step's memory does not depend on the size.
        UnavailableError: Not even the smallest size fits, CUDA cannot start, or the allocator records no history.
    """
    if not callable(step):
        raise InvalidArgumentError(f"largest_batch takes a function of one size, not a {type(step).__name__}.")
    least = _checked_size("min_size", min_size, 1)
    most = MOST_SIZE if max_size is None else _checked_size("max_size", max_size, least)
    search = SizeSearch(least, most, prediction.check_total(total_bytes))
    torch_access.start_cuda()
    if reason := memory.why_no_blocks() or (thread_state.is_capturing_graph() and "a CUDA graph is being captured"):
        raise UnavailableError(f"The step cannot be sized: {reason}.")
    trials, size = _Trials(step, search), min(most, max(least, _FIRST_SIZE))
    try:
        with measuring.recording(_HISTORY_ENTRIES):
            while (following := trials.run(size)) and len(search.runs) < MOST_RUNS:
                size = following
    except Exception as error:
        if sys.version_info >= (3, 11) and not isinstance(error, InvalidArgumentError | UnavailableError):
            error.add_note(f"gpudash.largest_batch was running size {size}. min_size= and max_size= limit the sizes.")
        raise
    finally:
        with contextlib.suppress(RuntimeError):  # after a CUDA error, which is the one to see
            step_runs.release_unused()
    return _result(search, trials)
