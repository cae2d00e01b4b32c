"""This kernel as a source."""

from gpudash.backend import torch_access
from gpudash.demo.source import DemoSource
from gpudash.model.errors import UnavailableError
from gpudash.notebook.cells import cells, current_shell


class KernelSource(DemoSource):
    """A change that would hurt running code is made at once between cells, and at the latest when a cell ends."""

    def __init__(self, *, offers_workload: bool) -> None:
        super().__init__(offers_workload=offers_workload)
        switchboard = self.sampler.switchboard
        switchboard.user_code_is_running = cells.are_running
        cells.subscribe(self, on_end=switchboard.poll)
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
