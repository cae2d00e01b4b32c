"""Shows the settings as they really are, and makes a page's changes when they cannot hurt running code."""

import threading
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from gpudash.backend import settings, torch_access
from gpudash.backend.settings_table import SPECS
from gpudash.live.history import History
from gpudash.model.errors import GpudashError, InvalidArgumentError
from gpudash.model.feed import Mark
from gpudash.model.settings import Value

_UNTIL_STEP = "the next optimizer step or the end of the cell"
_FLICKER_CHANGES, _FLICKER_SECONDS = 6, 60.0
_UNTIL_COMPILED = "the end of the compile"


class Switchboard:
    def __init__(self, history: History) -> None:
        self._history = history
        self.user_code_is_running: Callable[[], bool] = lambda: True
        """A script is always running. A notebook knows better and replaces this."""
        self._lock = threading.RLock()
        self._pending: dict[str, Value] = {}
        self._failures: dict[str, str] = {}
        self._published: tuple[Any, ...] = ()
        self._values: dict[str, Value | None] = {}
        self._changes: dict[str, deque[float]] = {key: deque(maxlen=_FLICKER_CHANGES) for key in SPECS}
        self._step_hook: Any = None

    def request(self, key: object, value: object, *, confirmed: bool) -> None:
        """Asking for the present value withdraws a pending change."""
        spec = settings.spec_of(key)
        with self._lock:
            values = settings.read_all()
            expected = values | self._pending
            checked = settings.check(spec.key, value, expected)
            risk = settings.risk_of(spec.key, checked, expected)
            if checked != values[spec.key] and risk and not confirmed:
                raise InvalidArgumentError(f"{spec.key} was not changed, because it needs confirming: {risk}")
            self._failures.pop(spec.key, None)
            self._pending.pop(spec.key, None)
            if checked != values[spec.key]:
                self._pending[spec.key] = checked
            self.poll()

    def poll(self) -> None:
        """Makes the changes that are safe now, and publishes what changed, by us or by the user's code."""
        with self._lock:
            if self._pending:
                self._apply(between_steps=not self.user_code_is_running())
            if self._step_hook is None and any(SPECS[key].between_steps for key in self._pending):
                # Registered only once needed, because every optimizer pays for it. It stays until `close`:
                # torch raises if a hook is removed while it is calling them.
                self._step_hook = torch_access.after_every_optimizer_step(self._after_step)
            self._publish()

    def _after_step(self, *_: object) -> None:
        # Under torch.compile, the first test is a constant and keeps the rest out of the graph.
        if not torch_access.load().compiler.is_compiling() and self._pending and not torch_access.in_backward():
            with self._lock:
                self._apply(between_steps=True)

    def _apply(self, *, between_steps: bool) -> None:
        with torch_access.holding_off_compiles() as clear:
            for key in list(self._pending) if clear else ():
                if between_steps or not SPECS[key].between_steps:
                    try:
                        settings.write(key, self._pending.pop(key))
                        self._changes[key].clear()
                    except GpudashError as error:
                        self._failures[key] = str(error)

    def _publish(self) -> None:
        values = settings.read_all()
        state = (values, dict(self._pending), dict(self._failures), settings.circumstances())
        if state == self._published:
            return
        self._published = state
        for key, value in values.items():
            if self._values.get(key) not in (None, value):
                self._mark(key, value)
            setting = settings.describe(key, values, self._pending)
            until = (_UNTIL_STEP if SPECS[key].between_steps else _UNTIL_COMPILED) if key in self._pending else None
            note = self._failures.get(key, setting.note)
            self._history.put(f"setting/{key}", replace(setting, pending_until=until, note=note))
        self._values = values

    def _mark(self, key: str, value: Value | None) -> None:
        """Code that flips a setting on every step, as `sdpa_kernel` does, gets only its first few marks."""
        now, changes = self._history.clock(), self._changes[key]
        is_flickering = len(changes) == changes.maxlen and now - changes[0] < _FLICKER_SECONDS
        changes.append(now)
        if not is_flickering:
            self._history.mark(Mark(time=now, kind="setting", text=f"{key} = {value!r}"))

    def close(self) -> None:
        with self._lock:
            self._pending.clear()
            self._publish()
            if self._step_hook is not None:
                self._step_hook.remove()

    def abandon(self) -> None:
        """For a forked child, where the lock may be held for ever: leaves the step hook nothing to do."""
        self._pending = {}
