"""Runs the user's step for `largest_batch`, and reads what it allocated into the search."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpudash.analysis.largest_batch.scaling import Run
from gpudash.analysis.largest_batch.search import SizeSearch
from gpudash.analysis.largest_batch.size_model import SizeModel
from gpudash.analysis.oom import messages
from gpudash.analysis.snapshot import contents, parse
from gpudash.analysis.snapshot.device_history import DeviceHistory
from gpudash.backend import limits
from gpudash.backend.python import garbage_collection
from gpudash.backend.torch import measuring, step_runs
from gpudash.model.errors import InvalidArgumentError, UnavailableError
from gpudash.model.largest_batch import BatchRun

_INCOMPLETE = (
    "The allocation history does not hold all the runs. Stop any recording that is running, and any other thread that "
    "allocates on the GPU."
)


class _Counted(NamedTuple):
    """A run that fitted, with how many allocations each GPU had had before it and after it."""

    size: int
    before: dict[int, int]
    after: dict[int, int]


class _OnGpu(NamedTuple):
    """The runs on one GPU."""

    history: DeviceHistory
    runs: list[Run]
    available: int

    def start_and_peak(self) -> tuple[int, int]:
        """Gives the last run's."""
        requested = self.history.requested[self.runs[-1].moment_before(self.history) :]
        return int(requested[0]), int(requested.max())


class StepRunner:
    """Call it while allocations are being recorded.

    Attributes:
        device: The GPU on which the last run that fitted had its highest peak.
        last_oom: The first line of the last OOM's message.
    """

    def __init__(self, step: Callable[[int], object], search: SizeSearch) -> None:
        self._step, self._search, self._counted = step, search, list[_Counted]()
        self._spare_before_oom: int | None = None
        self.device, self.last_oom = 0, ""

    def _runs_in(self, history: DeviceHistory, count: int) -> list[Run]:
        """The history's last allocation is number `count`, so the counts tell each run's rows."""
        offset, index = len(history.allocations) - count, history.device
        if offset + self._counted[0].before.get(index, 0) < (history.allocations.born == 0).sum():
            raise UnavailableError(_INCOMPLETE)
        runs = (Run(size, offset + np.arange(old.get(index, 0), new.get(index, 0))) for size, old, new in self._counted)
        return [run for run in runs if len(run.rows)]

    def _read_gpus(self) -> list[_OnGpu]:
        """Gives each GPU that the last run allocated on."""
        _, before, after = self._counted[-1]
        used = [index for index, count in after.items() if count > before.get(index, 0)]
        if not used:
            raise InvalidArgumentError(
                "The step allocated nothing on a GPU. It should make its batch there, and run it."
            )
        noted = {index: replace(each, room_bytes=step_runs.room(index)) for index, each in limits.read(used).items()}
        with garbage_collection.paused():
            if (taken := measuring.counted_snapshot(with_history=True)) is None:
                raise UnavailableError(_INCOMPLETE)
            limits.add_to(taken.snapshot, noted)
            found = contents.Contents(parse.parse(taken.snapshot), "").devices
        histories = [found[index].history for index in used]
        return [
            _OnGpu(each, self._runs_in(each, taken.counts[each.device]), noted[each.device].available_bytes)
            for each in histories
        ]

    def _note_success(self, size: int) -> None:
        search, gpus = self._search, self._read_gpus()
        figures = {gpu.history.device: (*gpu.start_and_peak(), gpu.available) for gpu in gpus}
        self.device = max(figures, key=lambda index: figures[index][1])
        search.room_for_growth = min((room - start) / max(1, peak - start) for start, peak, room in figures.values())
        search.runs.append(BatchRun(size=size, fits=True, peak_bytes=figures[self.device][1]))
        if [run.size for run in search.runs] == sorted(set(search.fitted)):
            search.models = [SizeModel(gpu.history, gpu.runs) for gpu in gpus if len(gpu.runs) > 1]

    def run(self, size: int) -> None:
        search = self._search
        step_runs.release_unused()
        before, spare = measuring.allocation_counts(), step_runs.spare(self.device) if search.models else 0
        if (message := step_runs.run(self._step, size)) is None:
            self._counted.append(_Counted(size, before, measuring.allocation_counts()))
            self._note_success(size)
        else:
            search.runs.append(BatchRun(size=size, fits=False, peak_bytes=None))
            self.last_oom, stated = message.partition("\n")[0], messages.figures_in(message)
            if self._spare_before_oom is None:
                self._spare_before_oom, search.needed_bytes = (
                    spare,
                    stated.allocated + stated.requested if stated else 0,
                )
        # What a large step keeps for the next, such as its output, is in the models already.
        if self._spare_before_oom and (message or size == min(search.fitted)):
            step_runs.release_unused()
            search.lost_bytes = max(0, self._spare_before_oom - step_runs.spare(self.device))
