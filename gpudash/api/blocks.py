"""The base of what works both as a `with` block and as a decorator."""

import contextlib
import inspect
from typing import Any

from gpudash.model.errors import InvalidArgumentError

_RETURNS_BEFORE_RUNNING = (inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction)


class BlockOrDecorator(contextlib.ContextDecorator):
    def __call__(self, function: Any) -> Any:
        if any(test(function) for test in _RETURNS_BEFORE_RUNNING):
            raise InvalidArgumentError("A generator or coroutine runs after it is called. Put the `with` inside it.")
        return super().__call__(function)
