"""Finds the largest batch size or length that fits, from a few runs of the user's step."""

import contextlib
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from gpudash.analysis.allocator import prediction
from gpudash.analysis.largest_batch import answer
from gpudash.analysis.largest_batch.search import SizeSearch
from gpudash.analysis.largest_batch.size_model import MOST_SIZE
from gpudash.backend.torch import measuring, memory, step_runs, thread_state, torch_access
from gpudash.evidence.step_runner import StepRunner
from gpudash.model.errors import InvalidArgumentError, UnavailableError, briefly
from gpudash.model.largest_batch import BatchEstimate

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_HISTORY_ENTRIES = 3_000_000


class LargestBatch(BatchEstimate):
    """The largest size at which a step fits.

    Attributes:
        size: The batch size or length. On another GPU it is 0 if nothing fits.
        is_confirmed: Whether the step really ran at that size. If not, it is a prediction.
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
            UnavailableError: The runs do not show how memory grows.
        """
        from gpudash.figures.largest_batch import plot  # noqa: PLC0415

        if not self._peak_by_size:
            raise UnavailableError(f"There is nothing to draw: {self.missing['fixed_bytes']}.")
        return plot(self, self._peak_by_size)


def _result(search: SizeSearch, runner: StepRunner) -> LargestBatch:
    if not search.fitted or (search.total_bytes and (not search.models or search.is_refuted)):
        sizes = " and ".join(f"{size:,}" for size in search.failed)
        why = f"it ran out of memory at size {sizes}. {runner.last_oom}" if sizes else f"{answer.TOO_FEW_RUNS}."
        raise UnavailableError(f"The step cannot be sized on this GPU, because {why}")
    estimate, peak_by_size = answer.of_search(search, runner.device)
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
        step: A function that makes a batch of that size and runs one whole step on it, with the optimizer's. What it
            returns is dropped at once.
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
    runner, size = StepRunner(step, search), None
    try:
        with measuring.recording(_HISTORY_ENTRIES):
            while size := search.next_size():
                runner.run(size)
    except Exception as error:
        if sys.version_info >= (3, 11) and not isinstance(error, InvalidArgumentError | UnavailableError):
            error.add_note(f"gpudash.largest_batch was running size {size}. min_size= and max_size= limit the sizes.")
        raise
    finally:
        with contextlib.suppress(RuntimeError):  # after a CUDA error, which is the one to see
            step_runs.release_unused()
    return _result(search, runner)
