"""Keeps gpudash out of the way of `torch.compile`. It looks only at what is imported already."""

import contextlib
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from gpudash.model import failures

T = TypeVar("T")


def is_being_traced() -> bool:
    """Whether Dynamo is reading the calling code. It takes this for a constant, and leaves out what that rules out."""
    is_compiling = getattr(getattr(sys.modules.get("torch"), "compiler", None), "is_dynamo_compiling", None)
    return is_compiling is not None and is_compiling() is True


def _compiles_by_function() -> list[int]:
    return list(getattr(sys.modules.get("torch._dynamo.convert_frame"), "FRAME_COMPILE_COUNTER", {}).values())


def compile_count() -> int:
    return sum(_compiles_by_function())


def has_compiled() -> bool:
    return bool(_compiles_by_function())


def nears_recompile_limit() -> bool:
    """Whether some compiled function has at most one recompile left. Past the limit, `fullgraph=True` raises."""
    if not (counts := _compiles_by_function()):
        return False
    config = sys.modules["torch._dynamo.config"]
    return bool(max(counts) >= config.cache_size_limit - 1)  # the older name of `recompile_limit`


def _swap_frame_hook(hook: object) -> object:
    """Replaces Dynamo's frame hook on the calling thread, and gives the one that was there."""
    hooks = getattr(sys.modules.get("torch._C._dynamo.eval_frame"), "set_eval_frame", None)
    return hooks(hook) if hooks else None


def call_untraced(function: Callable[..., T], *arguments: object) -> T:
    """Calls our code on the user's thread with Dynamo off.

    Inside a compiled function, Dynamo would trace each function that it calls.
    """
    hook = _swap_frame_hook(None)
    try:
        return function(*arguments)
    finally:
        _swap_frame_hook(hook)


def _compile_lock() -> Any:
    """Gives the lock that Dynamo holds while it compiles. It undoes half of a change that is made meanwhile."""
    return getattr(sys.modules.get("torch._dynamo.convert_frame"), "compile_lock", None)


def after_any_compile() -> contextlib.AbstractContextManager[object]:
    return _compile_lock() or contextlib.nullcontext()


@contextlib.contextmanager
def holding_off_compiles() -> Iterator[bool]:
    """Keeps Dynamo from compiling inside the block.

    It never waits, and yields `False` if any thread, this one included, is compiling.
    """
    lock = _compile_lock()
    if lock is None:
        yield True
    elif not lock._is_owned() and lock.acquire(blocking=False):
        try:
            yield True
        finally:
            lock.release()
    else:
        yield False


def run_hook(doing: str, function: Callable[..., object], *arguments: object) -> None:
    """Runs our code inside a call of the user's. It is not traced, and a failure in it does not reach their code."""
    # This runs after every step, where each further call of a Python function would cost a microsecond.
    hooks = sys.modules.get("torch._C._dynamo.eval_frame")
    hook = hooks and hooks.set_eval_frame(None)
    try:
        function(*arguments)
    except Exception as error:
        failures.note(doing, error)
    finally:
        if hooks:
            hooks.set_eval_frame(hook)


class RunTimeCall(types.ModuleType):
    """Lets code that Dynamo traces have a function called each time that it runs, with no graph break.

    Traced code writes `call.argument = value`. Dynamo takes that for a plain store into a module, and repeats the store
    after every run of the graph. It then reaches `__setattr__`.
    """

    def __init__(self, function: Callable[[Any], object]) -> None:
        super().__init__("gpudash_run_time_call")
        vars(self)["function"] = function

    def __setattr__(self, name: str, value: object) -> None:
        run_hook("handling a step of compiled code", self.function, value)


def has_guard_on(name: str) -> bool:
    """Whether some compiled function would be compiled again if torch's global variable of that name changed."""
    if not has_compiled():
        return False
    entries_of = sys.modules["torch._C._dynamo.eval_frame"]._debug_get_cache_entry_list
    codes = filter(None, (each() for each in list(sys.modules["torch._dynamo.convert_frame"].input_codes.seen)))
    return any(name in str(entry.guard_manager) for code in codes for entry in entries_of(code))
