"""One hook after every optimizer's step, which is the only way onto the thread of a loop that is already running."""

import importlib
from collections.abc import Callable
from typing import Any

from gpudash.backend.torch import dynamo, torch_access
from gpudash.model import forks

Listener = Callable[[object], None]
"""It gets the optimizer, on the thread that stepped it, outside any compile and any backward pass."""


class OptimizerStepHook:
    """Calls its listeners after every `optimizer.step()`.

    The hook is registered with the first listener, since it adds a call to each step. Torch raises if its hooks change
    while it calls them, so all listeners share one.
    """

    def __init__(self) -> None:
        self._listeners: tuple[Listener, ...] = ()
        self._handle: Any = None
        self._optimizers_in_hook: list[object] = []

    def listen(self, listener: Listener) -> None:
        if listener not in self._listeners:
            self._listeners += (listener,)
        if self._handle is None:  # `torch.optim` hides the module
            self._handle = importlib.import_module("torch.optim.optimizer").register_optimizer_step_post_hook(
                self._call_listeners
            )

    def forget(self, listener: Listener) -> None:
        self._listeners = tuple(each for each in self._listeners if each != listener)
        if self._handle is not None and not (
            self._listeners or self._optimizers_in_hook
        ):  # mid-step, it stays and does nothing
            self._handle.remove()
            self._handle = None

    def _call_listeners(self, optimizer: object, *_: object) -> None:
        # Under torch.compile, the first test is a constant and keeps the rest out of the graph.
        if not torch_access.load().compiler.is_compiling() and not torch_access.in_backward():
            self._optimizers_in_hook.append(optimizer)
            try:
                for listener in self._listeners:
                    dynamo.run_hook("handling an optimizer step", listener, optimizer)
            finally:
                self._optimizers_in_hook.pop()

    def _after_fork(self) -> None:
        self._listeners = ()


optimizer_steps = OptimizerStepHook()

forks.in_child(optimizer_steps._after_fork)
