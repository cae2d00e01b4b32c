"""The one registry of what must happen around `os.fork()`.

A forked child has only the thread that forked. A lock that another thread held stays locked there for ever, and the
parent's sockets, recordings and hooks are not the child's to use. Each module registers what it must reset.
"""

import os
from collections.abc import Callable

from gpudash.model import failures

Hook = Callable[[], None]

_before: list[Hook] = []
_in_child: list[Hook] = []


def before(hook: Hook) -> Hook:
    """Registers a function to run in the parent, just before each fork. It can be used as a decorator."""
    _before.append(hook)
    return hook


def in_child(hook: Hook) -> Hook:
    """Registers a function to run in each forked child. It can be used as a decorator."""
    _in_child.append(hook)
    return hook


def _run(hooks: list[Hook]) -> None:
    for hook in hooks:
        with failures.swallowed("handling a fork"):
            hook()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=lambda: _run(_before), after_in_child=lambda: _run(_in_child))
