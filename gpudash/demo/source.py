"""This process, with the demo on offer: the workload where there is a GPU, and its recording where there is none."""

from dataclasses import replace
from pathlib import Path

from gpudash.backend import devices
from gpudash.demo.runner import Runner
from gpudash.live import recording
from gpudash.live.local import LocalSource
from gpudash.live.replay import Loop
from gpudash.model.errors import UnavailableError
from gpudash.model.feed import Command, Cursor, Update

RECORDING = Path(__file__).with_name("demo.gpudash")
_LIVE_DURING_REPLAY = ("setting", "notices", "software", "torch_import_error")


class DemoSource(LocalSource):
    def __init__(self, *, offers_workload: bool) -> None:
        super().__init__()
        self._runner = Runner(self.sampler.history)
        self._loop: Loop | None = None
        self._local_cursor: Cursor | None = None
        self._commands_without_gpu = {"import_torch", "start_demo", *self._settings_desk.commands}
        if offers_workload:
            self._commands |= {"start_demo": self._start_demo, "stop_demo": lambda _: self._runner.stop()}

    def update_since(self, cursor: Cursor | None) -> Update:
        if not self.sampler.found_no_gpu:
            return super().update_since(cursor)
        if self._loop is None:
            self._loop = Loop(recording.read(RECORDING), skipped_parts=(*_LIVE_DURING_REPLAY, "origin"))
        local = super().update_since(self._local_cursor)
        self._local_cursor = local.cursor
        for name, value in local.parts.items():
            if name.startswith(_LIVE_DURING_REPLAY):
                self._loop.history.put(name, value)
            elif name == "origin":
                description = f"the demo workload, recorded on {self._loop.recorded_on}"
                commands = tuple(each for each in value.commands if each in self._commands_without_gpu)
                replayed = replace(value, state="replay", description=description, commands=commands)
                self._loop.history.put(name, replayed if value.state == "live" else value)
        self._loop.advance()
        return self._loop.history.update_since(cursor)

    def _start_demo(self, command: Command) -> None:
        device = devices.resolve_for_cuda(command.get("device"))
        if device.index is None:
            raise UnavailableError(f"The demo cannot run on this GPU: {device.missing['index']}.")
        self._runner.start(device.index)

    def close(self) -> None:
        self._runner.close()
        super().close()
