"""The base of what works both as a `with` block and as a decorator."""

import abc
import contextlib
import functools
import inspect
from typing import Any

from gpudash.backend.torch.dynamo import is_being_traced
from gpudash.model.errors import InvalidArgumentError

_RETURNS_BEFORE_RUNNING = (inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction)


class BlockOrDecorator(abc.ABC):
    """A context manager that also works as a decorator.

    It is not a `contextlib.ContextDecorator`, at whose wrapper an older `torch.compile` breaks the graph.
    """

    is_left_out_of_graphs = False
    """Whether compiled code runs the function as if it were not decorated."""

    @abc.abstractmethod
    def _for_one_call(self) -> contextlib.AbstractContextManager[object]: ...

    def __call__(self, function: Any) -> Any:
        if any(test(function) for test in _RETURNS_BEFORE_RUNNING):
            raise InvalidArgumentError("A generator or coroutine runs after it is called. Put the `with` inside it.")

        @functools.wraps(function)
        def decorated(*args: Any, **kwargs: Any) -> Any:
            if is_being_traced() and self.is_left_out_of_graphs:
                return function(*args, **kwargs)
            with self._for_one_call():
                return function(*args, **kwargs)

        # Dynamo counts recompiles by code object, so wrappers that shared one would share its limit.
        decorated.__code__ = decorated.__code__.replace(co_name=decorated.__name__)  # type: ignore[attr-defined]
        return decorated
