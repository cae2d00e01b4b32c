"""Describes the software and the GPUs."""

from gpudash.api.connecting import connect
from gpudash.commands.table import GetSystem, StartCuda
from gpudash.model.system import System


def system(*, start_cuda: bool = False, source: int | None = None) -> System:
    with connect(source) as client:
        if start_cuda:
            client.send(StartCuda())
        return client.send(GetSystem()).system
