"""One hook after every optimizer's step, which is the only way onto the thread of a loop that is already running."""

import contextlib
import importlib
import os
from collections.abc import Callable
from typing import Any

from gpudash.backend import torch_access

Listener = Callable[[object], None]
"""It gets the optimizer, on the thread that stepped it, outside any compile and any backward pass."""


class _Steps:
    """Listen only once there is a need, because every optimizer pays for it.

    Torch raises if its hooks change while it calls them. So all listeners share one.
    """

    def __init__(self) -> None:
        self._listeners: tuple[Listener, ...] = ()
        self._handle: Any = None
        self._telling: list[object] = []

    def listen(self, listener: Listener) -> None:
        if listener not in self._listeners:
            self._listeners += (listener,)
        if self._handle is None:  # `torch.optim` hides the module
            self._handle = importlib.import_module("torch.optim.optimizer").register_optimizer_step_post_hook(
                self._tell
            )

    def forget(self, listener: Listener) -> None:
        self._listeners = tuple(each for each in self._listeners if each != listener)
        if self._handle is not None and not (self._listeners or self._telling):  # mid-step, it stays and does nothing
            self._handle.remove()
            self._handle = None

    def _tell(self, optimizer: object, *_: object) -> None:
        # Under torch.compile, the first test is a constant and keeps the rest out of the graph.
        if not torch_access.load().compiler.is_compiling() and not torch_access.in_backward():
            self._telling.append(optimizer)
            try:
                for listener in self._listeners:
                    with contextlib.suppress(Exception):  # a fault of ours must not end their training
                        torch_access.call_untraced(listener, optimizer)
            finally:
                self._telling.pop()

    def _after_fork(self) -> None:
        self._listeners = ()


optimizer_steps = _Steps()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=optimizer_steps._after_fork)
