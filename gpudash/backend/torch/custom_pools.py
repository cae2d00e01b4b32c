"""Keeps us from deadlocking with a `MemPool` whose allocator calls back into Python, as vLLM's does.

Such a callback waits for the GIL while it holds the allocator's mutex, and torch's readers wait for that mutex while
they hold the GIL. So once there is a pool with an allocator of its own, only the thread that made it may read. That
lasts for the life of the process, because the pool's blocks can be freed long after the pool.
"""

import functools
import gc
import os
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from gpudash.model import forks, threads
from gpudash.model.errors import UnavailableError

T = TypeVar("T")

_VARIABLE = "GPUDASH_TRUST_POOLS"
REASON = (
    "a MemPool may have an allocator that calls Python, and reading torch's allocator could then deadlock the "
    f"process. If no allocator does, set {_VARIABLE}=1"
)


class CustomPools:
    """Knows which threads have made such pools. Every call that takes the allocator's mutex goes through `call`."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._makers: set[threading.Thread] = set()
        self._plain: weakref.WeakSet[Any] = weakref.WeakSet()
        self._unhook: Callable[[], None] | None = None

    def install(self) -> None:
        """Notes the pools that exist, and every one that is made from now on. It does nothing until torch is there."""
        cuda: Any = sys.modules.get("torch.cuda")
        if self._unhook or not isinstance(getattr(cuda, "MemPool", None), type):
            return
        with self._lock:
            if not self._unhook:
                self._unhook = self._hook(cuda.MemPool)
                # Torch cannot say whether an existing pool has an allocator, so each that we did not see made counts.
                pools = (each for each in gc.get_referrers(cuda.MemPool) if issubclass(type(each), cuda.MemPool))
                if not self._makers and any(pool not in self._plain for pool in pools):
                    self._makers.add(threading.main_thread())

    def _hook(self, pool_class: Any) -> Callable[[], None]:
        original = pool_class.__init__

        @functools.wraps(original)
        def init(pool: Any, *args: Any, **kwargs: Any) -> None:
            if (args[0] if args else kwargs.get("allocator")) is None:
                self._plain.add(pool)
            else:
                with self._lock:  # waits for a reading that has passed its check
                    self._makers.add(threading.current_thread())
            original(pool, *args, **kwargs)

        def unhook() -> None:
            if pool_class.__init__ is init:  # otherwise someone has wrapped ours, and it stays, harmless
                pool_class.__init__ = original

        pool_class.__init__ = init
        return unhook

    def uninstall(self) -> None:
        with self._lock:
            unhook, self._unhook = self._unhook, None
            if unhook:
                unhook()

    def why_unsafe(self) -> str | None:
        """Why the calling thread may not read the allocator."""
        if not self._unhook and threads.current():
            self.install()
        if not self._makers or os.environ.get(_VARIABLE) == "1":
            return None
        is_the_maker = not threads.current() and self._makers == {threading.current_thread()}
        return None if is_the_maker else REASON

    def call(self, function: Callable[..., T], *args: Any, **kwargs: Any) -> T:
        """Raises `UnavailableError` if the call is not safe on this thread."""
        with self._lock:
            if reason := self.why_unsafe():
                raise UnavailableError(f"The allocator cannot be read: {reason}.")
            return function(*args, **kwargs)

    def run_checked(self, task: Callable[[], object]) -> None:
        """Runs a task that asks `why_unsafe` before its calls, and runs it again if a new pool outdated the answer.

        Holding the lock for the whole task instead could deadlock with the task's own locks.
        """
        makers = len(self._makers)
        try:
            task()
        except UnavailableError:
            if len(self._makers) == makers:
                raise
            task()

    def _after_fork(self) -> None:
        self._lock = threading.RLock()


custom_pools = CustomPools()

forks.in_child(custom_pools._after_fork)
