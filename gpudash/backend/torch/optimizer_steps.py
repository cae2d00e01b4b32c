"""One hook after every optimizer's step, which is the only way onto the thread of a loop that is already running."""

import importlib
from collections.abc import Callable
from typing import Any

from gpudash.backend.torch import dynamo, torch_access
from gpudash.model import forks

Listener = Callable[[object], None]
"""It gets the optimizer, on the thread that stepped it, never while Dynamo traces and never in a backward pass."""


class OptimizerStepHook:
    """Calls its listeners after every `optimizer.step()`, compiled or not.

    The hook is registered with the first listener, since it adds a call to each step. Torch raises if its hooks change
    while it calls them, so all listeners share one.
    """

    def __init__(self) -> None:
        self._listeners: tuple[Listener, ...] = ()
        self._handle: Any = None
        self._is_traced: Callable[[], bool] = bool
        self._backward_pass: Callable[[], int] = int
        self._optimizers_in_hook: list[object] = []
        self._from_compiled_code = dynamo.RunTimeCall(self._call_listeners)

    @property
    def is_registered(self) -> bool:
        return self._handle is not None

    @staticmethod
    def is_compiled_in() -> bool:
        """Whether adding or removing the hook would make `torch.compile` compile some function again."""
        return dynamo.has_guard_on("_global_optimizer_post_hooks")

    def listen(self, listener: Listener) -> None:
        if listener not in self._listeners:
            self._listeners += (listener,)
        if self._handle is None:
            self._is_traced = torch_access.load().compiler.is_dynamo_compiling
            self._backward_pass = torch_access.backward_pass_reader()
            module = importlib.import_module("torch.optim.optimizer")  # `torch.optim` hides it
            self._handle = module.register_optimizer_step_post_hook(self._after_step)

    def forget(self, listener: Listener) -> None:
        """With the last listener the hook goes too. In the middle of a step, or compiled in, it stays and is idle."""
        self._listeners = tuple(each for each in self._listeners if each != listener)
        if self._handle is not None and not (self._listeners or self._optimizers_in_hook or self.is_compiled_in()):
            self._handle.remove()
            self._handle = None

    def _after_step(self, optimizer: object, *_: object) -> None:
        if self._is_traced():  # Dynamo takes this for a constant, and leaves the other branch out
            self._from_compiled_code.argument = optimizer
        else:
            dynamo.run_hook("handling an optimizer step", self._call_listeners, optimizer)

    def _call_listeners(self, optimizer: object) -> None:
        if self._backward_pass() == -1:
            self._optimizers_in_hook.append(optimizer)
            try:
                for listener in self._listeners:
                    listener(optimizer)
            finally:
                self._optimizers_in_hook.pop()

    def _after_fork(self) -> None:
        self._listeners = ()


optimizer_steps = OptimizerStepHook()

forks.in_child(optimizer_steps._after_fork)
