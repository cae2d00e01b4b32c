"""Notices the steps that a `GradScaler` skips, in which no optimizer is called and so no hook is either."""

import functools
import math
import weakref
from collections.abc import Callable
from typing import Any

from gpudash.backend.torch import dynamo


class SkipDetector:
    """Calls `on_skip` when a scaler has been updated more often than one step accounts for.

    A scaler has no hook, and reading its scale would wait for the GPU. But each `update()` drops a `defaultdict`, which
    a weak reference to that dict's factory can tell. Only that factory is replaced, by one that does the same.
    """

    def __init__(self, on_skip: Callable[[], None]) -> None:
        self._on_skip = on_skip
        self.forget()

    def forget(self) -> None:
        self._scaler: Callable[[], Any] = lambda: None
        self._factory: object = None
        self._updates, self._updates_per_step = 0, math.inf

    def follows(self, scaler: Any) -> bool:
        return scaler is not None and self._scaler() is scaler

    def note_step(self, scaler: Any, *, is_alone: bool) -> None:
        """Notes a step that was not skipped. With several optimizers, a scaler may be updated after each."""
        if self.follows(scaler):
            self._updates_per_step = max(1, min(self._updates_per_step, self._updates))
        else:
            self._scaler, self._updates_per_step = weakref.ref(scaler), 1 if is_alone else math.inf
            self._watch(scaler)
        self._updates = 0

    def _watch(self, scaler: Any) -> None:
        states = scaler._per_optimizer_states
        states.default_factory = functools.partial(states.default_factory)
        self._factory = weakref.ref(states.default_factory, self._on_dropped)

    def _on_dropped(self, _: object) -> None:
        dynamo.run_hook("following a GradScaler", self._after_update)

    def _after_update(self) -> None:
        if (scaler := self._scaler()) is not None:
            self._watch(scaler)
            self._updates += 1
            if self._updates > self._updates_per_step:
                self._updates = 1
                self._on_skip()
