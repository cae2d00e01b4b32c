"""The functions that carry out commands in this process, in a module for each part of the table."""

# Importing a module registers its handlers.
from gpudash.commands.handlers import allocator, kernels, memory_usage, settings, streams, system  # noqa: F401
from gpudash.commands.handlers.registry import handle
from gpudash.commands.table import COMMANDS

__all__ = ["HANDLED", "handle"]

HANDLED = tuple(name for name, kind in COMMANDS.items() if kind in handle.registry)
"""The names of the commands that a process accepts."""
