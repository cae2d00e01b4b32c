"""Serves the questions of where the memory went, and the requests to get it back. Answers are JSON."""

import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from gpudash.backend import devices, torch_access
from gpudash.backend.allocation_history import allocation_history
from gpudash.live.accounting import take_breakdown
from gpudash.live.allocator_desk import check_harmless
from gpudash.model.errors import InvalidArgumentError, UnavailableError, briefly
from gpudash.model.feed import Command
from gpudash.model.gpu import Device
from gpudash.model.result import to_json

if TYPE_CHECKING:
    from gpudash.live.sampler import Sampler

_SHARE_OF_A_CORE = 0.005
_SHORTEST_PERIOD_SECONDS = 2


def _device(command: Command) -> Device:
    """With none named, the first in use: a thread of ours has no current device to go by."""
    wanted = command.get("device")
    return devices.resolve(next(iter(torch_access.used_devices()), 0) if wanted is None else wanted)


class AccountsDesk:
    def __init__(self, sampler: "Sampler") -> None:
        self._sampler = sampler
        self._lock = threading.Lock()
        self._has_imported = False
        self.commands: dict[str, Callable[[Command], bytes | None]] = {
            "breakdown": self._breakdown,
            "holders": self._holders,
            "release": self._release,
            "oom": self._oom,
            "oom_snapshot": self._oom_snapshot,
        }

    def _breakdown(self, command: Command) -> bytes:
        """With how soon a page that polls may ask again."""
        may_not_add = command.get("polled") or command.get("read_only")
        with self._lock:
            started = time.thread_time()
            found = take_breakdown(_device(command), allocation_history.why_no_polling() if may_not_add else None)
            cost = (time.thread_time() - started) * self._has_imported
            self._has_imported = torch_access.cuda_started()
        return to_json(
            {"breakdown": found, "period_seconds": max(_SHORTEST_PERIOD_SECONDS, round(cost / _SHARE_OF_A_CORE))}
        )

    def _holders(self, command: Command) -> bytes:
        from gpudash.holdings.scan import scan  # noqa: PLC0415 - watching alone needs no numpy

        check_harmless(command)
        return to_json(scan(_device(command)).holders.to_dict())

    def _release(self, command: Command) -> bytes:
        from gpudash.holdings import release  # noqa: PLC0415

        match command.get("what"):
            case "tracebacks":
                return to_json(release.tracebacks())
            case "outputs":
                return to_json(release.outputs())
            case "cublas_workspaces":
                return to_json(release.cublas_workspaces(self._sampler.switchboard.user_code_is_running))
        raise InvalidArgumentError(f"There is nothing to release that is called {briefly(command.get('what'))}.")

    def _oom(self, command: Command) -> bytes:
        ooms = self._sampler.ooms
        may_search = not (command.get("read_only") and allocation_history.is_users())
        return to_json(ooms.report_with_holders() if may_search else ooms.report())

    def _oom_snapshot(self, command: Command) -> bytes:
        self._sampler.ooms.report()
        if (kept := self._sampler.ooms.kept) is None or kept.time != command.get("time"):
            raise UnavailableError("That OOM has no snapshot: a later one has replaced it, or too many came in a row.")
        return kept.tables.pack()
