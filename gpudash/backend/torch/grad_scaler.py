"""Notices the steps that a `GradScaler` skips, in which no optimizer is called and so no hook is either."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

from gpudash.backend.torch import dynamo


class SkipDetector:
    """Calls `on_skip` when a scaler is updated and no optimizer has stepped since its last update.

    A scaler has no hook, and reading its scale would wait for the GPU. But each `update()` drops a `defaultdict`, which
    a weak reference to that dict's factory can tell. Only that factory is replaced, by one that does the same.
    """

    def __init__(self, on_skip: Callable[[], None]) -> None:
        self._on_skip = on_skip
        self.has_stepped = False
        self._scaler: Callable[[], Any] = lambda: None
        self._factory: object = None

    def follow(self, scaler: Any) -> None:
        if self._scaler() is not scaler:
            self._scaler = weakref.ref(scaler)
            self._watch(scaler)

    def forget(self) -> None:
        self._scaler, self._factory = lambda: None, None

    def _watch(self, scaler: Any) -> None:
        states = scaler._per_optimizer_states
        states.default_factory = functools.partial(states.default_factory)
        self._factory = weakref.ref(states.default_factory, self._on_dropped)

    def _on_dropped(self, _: object) -> None:
        dynamo.run_hook("following a GradScaler", self._after_update)

    def _after_update(self) -> None:
        if (scaler := self._scaler()) is not None:
            was_skipped, self.has_stepped = not self.has_stepped, False
            self._watch(scaler)
            if was_skipped:
                self._on_skip()
