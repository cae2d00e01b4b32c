"""Finds a command's handler. `@handle.register` adds one for the type of its first argument."""

import functools
from typing import Any

from gpudash.commands.callers import Caller
from gpudash.commands.table import Command, name_of
from gpudash.model.errors import InvalidArgumentError


@functools.singledispatch
def handle(command: Command[Any], _caller: Caller) -> Any:
    """Carries out a command in this process, and gives its result."""
    raise InvalidArgumentError(f"There is no command {name_of(type(command))!r}.")
