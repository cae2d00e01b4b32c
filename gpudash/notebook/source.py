"""This kernel as a source."""

from gpudash.backend import torch_access
from gpudash.demo.source import DemoSource
from gpudash.live import lifecycle
from gpudash.live.sampler import Sampler
from gpudash.model.errors import UnavailableError
from gpudash.notebook.cells import cells, current_shell


def follow_cells(sampler: Sampler, owner: object) -> None:
    """A change that would hurt running code is then made at once between cells, and at the latest when one ends."""
    sampler.switchboard.user_code_is_running = cells.are_running
    cells.subscribe(owner, on_end=sampler.switchboard.poll)
    lifecycle.call_on_stop(owner, lambda: cells.unsubscribe(owner))


class KernelSource(DemoSource):
    def __init__(self, *, offers_workload: bool) -> None:
        super().__init__(offers_workload=offers_workload)
        follow_cells(self.sampler, self)
        # On the thread that runs cells: torch's profiler complains when it starts on any but the importing one.
        self._commands["import_torch"] = lambda _: current_shell().kernel.io_loop.add_callback(self._import_torch)

    def _import_torch(self) -> None:
        try:
            torch_access.load()
        except UnavailableError as error:
            self.sampler.history.put("torch_import_error", str(error))

    def close(self) -> None:
        cells.unsubscribe(self)
        super().close()
