"""This process as a source for a dashboard in a notebook, where cells get spans."""

from typing import Any

from gpudash.backend.python.ipython_access import current_shell
from gpudash.backend.torch import torch_access
from gpudash.commands.source import SourceWrapper
from gpudash.commands.table import Command, ImportTorch, name_of
from gpudash.model.errors import UnavailableError
from gpudash.model.updates import Cursor, Update
from gpudash.notebook.cell_spans import CellSpans
from gpudash.notebook.cells import cells, is_served
from gpudash.sampling import lifecycle
from gpudash.sampling.sampler import Sampler
from gpudash.sources.local import LocalSource


def follow_cells(sampler: Sampler) -> None:
    """Connects the sampler to IPython's cells until it ends.

    Cells get spans, and a change that would hurt running code waits only for the end of one.
    """
    if not current_shell() or sampler.settings_queue.user_code_is_running == cells.are_running:
        return
    spans = CellSpans(sampler)

    def on_begin(number: int, code: str) -> None:
        spans.begin(number, code)
        sampler.captures.begin_cell(f"In[{number}]")

    def on_end() -> None:
        sampler.captures.end_cell()
        spans.end()
        sampler.settings_queue.poll()
        sampler.steps.end_cell()
        sampler.ooms.explain_if_uncaught()

    sampler.settings_queue.user_code_is_running = cells.are_running
    sampler.captures.has_cells = sampler.settings_queue.has_cells = not is_served()
    sampler.on_stop.append(lambda: cells.unsubscribe(sampler))
    cells.subscribe(sampler, on_begin=None if is_served() else on_begin, on_end=on_end)


class KernelSource(SourceWrapper):
    """This process as a notebook's kernel: its cells are followed, and a page can have it import torch."""

    def __init__(self) -> None:
        local = LocalSource()
        super().__init__(local)
        self._sampler = local.sampler
        follow_cells(local.sampler)

    def update_since(self, cursor: Cursor | None) -> Update:
        return self.inner.update_since(cursor).with_commands(lambda names: (*names, name_of(ImportTorch)))

    def run(self, command: Command[Any]) -> Any:
        if not isinstance(command, ImportTorch):
            return self.inner.run(command)
        lifecycle.check_running(self._sampler)
        # On the thread that runs cells: torch's profiler complains when it starts on any but the importing one.
        return current_shell().kernel.io_loop.add_callback(self._import_torch)

    def _import_torch(self) -> None:
        try:
            torch_access.import_torch()
        except UnavailableError as error:
            self._sampler.history.put("torch_import_error", str(error))
