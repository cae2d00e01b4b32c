"""This kernel as a source."""

from gpudash.demo.source import DemoSource
from gpudash.notebook.cells import cells


class KernelSource(DemoSource):
    """A change that would hurt running code is made at once between cells, and at the latest when a cell ends."""

    def __init__(self, *, offers_workload: bool) -> None:
        super().__init__(offers_workload=offers_workload)
        switchboard = self.sampler.switchboard
        switchboard.user_code_is_running = cells.are_running
        cells.subscribe(self, on_end=switchboard.poll)

    def close(self) -> None:
        cells.unsubscribe(self)
        super().close()
