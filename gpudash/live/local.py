"""This process as a source."""

from collections.abc import Callable

from gpudash.live import lifecycle
from gpudash.live.accounts_desk import AccountsDesk
from gpudash.live.settings_desk import SettingsDesk
from gpudash.model import clock
from gpudash.model.errors import InvalidArgumentError, SamplerNotRunningError, briefly
from gpudash.model.feed import Command, Cursor, Update

_REFRESH_SECONDS = 0.5


class LocalSource:
    def __init__(self) -> None:
        self.sampler = lifecycle.hold(self, on_stop=self.close)
        self._next_refresh = 0.0
        self._settings_desk = SettingsDesk(self.sampler.switchboard)
        self._commands: dict[str, Callable[[Command], bytes | None]] = {
            "sample_streams": self._sample_streams,
            "refresh_streams": self._refresh_streams,
            "attend_streams": lambda _: self.sampler.streams.attend(),
            "block_map": self.sampler.allocator.block_map,
            "snapshot": self.sampler.allocator.snapshot,
            "record_allocations": self.sampler.allocator.record_allocations,
            "empty_cache": self.sampler.allocator.empty_cache,
            **self.sampler.captures.commands,
            **AccountsDesk(self.sampler).commands,
            **self._settings_desk.commands,
        }

    @property
    def commands(self) -> tuple[str, ...]:
        return tuple(self._commands)

    def update_since(self, cursor: Cursor | None) -> Update:
        return self.sampler.history.update_since(cursor).with_origin(commands=self.commands)

    def run(self, command: Command) -> bytes | None:
        name = command.get("do")
        if not isinstance(name, str) or name not in self._commands:
            raise InvalidArgumentError(f"There is no command {briefly(name)}.")
        if lifecycle.current() is not self.sampler:
            raise SamplerNotRunningError("gpudash was stopped. Start it again.")
        return self._commands[name](command)

    def close(self) -> None:
        lifecycle.release(self)

    def _sample_streams(self, command: Command) -> None:
        if not isinstance(on := command.get("on"), bool):
            raise InvalidArgumentError(f"Stream sampling is turned on with true or off with false, not {briefly(on)}.")
        self.sampler.streams.set_sampling(on=on)

    def _refresh_streams(self, _: Command) -> None:
        if clock.now() >= self._next_refresh:  # a snapshot can hold the GIL for long
            self.sampler.streams.read_memory()
            self._next_refresh = clock.now() + _REFRESH_SECONDS
