"""Serves the Settings and System tabs. Answers are JSON."""

from collections.abc import Callable

from gpudash.backend import torch_access
from gpudash.backend.settings import changes, per_gpu, values
from gpudash.live.switchboard import Switchboard
from gpudash.model.errors import InvalidArgumentError, UnavailableError, briefly
from gpudash.model.feed import Command
from gpudash.model.result import to_json


class SettingsDesk:
    def __init__(self, switchboard: Switchboard) -> None:
        self._switchboard = switchboard
        self.commands: dict[str, Callable[[Command], bytes | None]] = {
            "set": self._set,
            "set_many": self._set_many,
            "undo_settings": lambda _: switchboard.undo(),
            "plan_settings": self._plan,
            "export_settings": lambda _: to_json(values.export(switchboard.present())),
            "clear_cufft_plans": lambda _: to_json(per_gpu.clear_cufft_plans()),
            "system": self._system,
            "start_cuda": self._start_cuda,
        }

    def _set(self, command: Command) -> None:
        key = values.spec_of(command.get("key")).key
        self._switchboard.request({key: command.get("value")}, confirmed=command.get("confirmed") is True)

    def _set_many(self, command: Command) -> None:
        if not isinstance(targets := command.get("values"), dict):
            raise InvalidArgumentError(f"Settings are given as an object of keys and values, not {briefly(targets)}.")
        self._switchboard.request(targets, confirmed=command.get("confirmed") is True)

    def _plan(self, command: Command) -> bytes:
        return to_json(changes.plan(changes.preset(command.get("preset")), self._switchboard.expected()).to_dict())

    @staticmethod
    def _system(_: Command) -> bytes:
        from gpudash.backend.system.survey import survey  # noqa: PLC0415 - watching alone does not need it

        found = survey()
        return to_json({"system": found, "markdown": found.to_markdown()})

    @staticmethod
    def _start_cuda(_: Command) -> None:
        if not torch_access.loaded():
            raise UnavailableError(f"CUDA cannot start: {torch_access.why_not_loaded()}.")
        torch_access.start_cuda()
