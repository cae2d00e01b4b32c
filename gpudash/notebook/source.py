"""This kernel as a source."""

import os

from gpudash.backend import torch_access
from gpudash.backend.ipython_access import current_shell
from gpudash.demo.source import DemoSource
from gpudash.live.sampler import Sampler
from gpudash.model.errors import UnavailableError
from gpudash.notebook.cell_spans import CellSpans
from gpudash.notebook.cells import cells


def follow_cells(sampler: Sampler) -> None:
    """In IPython, until the sampler ends. Cells get spans, and a change that would hurt running code waits only for
    the end of one."""
    if not current_shell() or sampler.switchboard.user_code_is_running == cells.are_running:
        return
    spans = CellSpans(sampler)

    def on_begin(number: int, code: str) -> None:
        spans.begin(number, code)
        sampler.captures.begin_cell(f"In[{number}]")

    def on_end() -> None:
        sampler.captures.end_cell()
        spans.end()
        sampler.switchboard.poll()

    sampler.switchboard.user_code_is_running = cells.are_running
    sampler.captures.has_cells = not os.environ.get("SERVER_SOFTWARE", "").startswith("voila")
    sampler.on_stop.append(lambda: cells.unsubscribe(sampler))
    cells.subscribe(sampler, on_begin=on_begin, on_end=on_end)


class KernelSource(DemoSource):
    def __init__(self, *, offers_workload: bool) -> None:
        super().__init__(offers_workload=offers_workload)
        follow_cells(self.sampler)
        # On the thread that runs cells: torch's profiler complains when it starts on any but the importing one.
        self._commands["import_torch"] = lambda _: current_shell().kernel.io_loop.add_callback(self._import_torch)

    def _import_torch(self) -> None:
        try:
            torch_access.load()
        except UnavailableError as error:
            self.sampler.history.put("torch_import_error", str(error))
