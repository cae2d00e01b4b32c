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
from typing import Any

from gpudash.model import threads
from gpudash.model.errors import UnavailableError

_VARIABLE = "GPUDASH_TRUST_POOLS"
REASON = (
    "a MemPool may have an allocator that calls Python, and reading torch's allocator could then deadlock the "
    f"process. If no allocator does, set {_VARIABLE}=1"
)


class CustomPools:
    """As a `with` block it guards a call that takes the allocator's mutex, and raises if that call is not safe."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._makers: set[int | None] = set()
        self._plain: weakref.WeakSet[Any] = weakref.WeakSet()
        self._unhook: Callable[[], None] | None = None

    def install(self) -> None:
        """Notes the pools that exist, and every one that is made from now on. It does nothing until torch is there."""
        cuda: Any = sys.modules.get("torch.cuda")
        if self._unhook or not hasattr(cuda, "MemPool"):
            return
        with self._lock:
            if not self._unhook:
                self._unhook = self._hook(cuda.MemPool)
                # Torch cannot say whether an existing pool has an allocator, so each that we did not see made counts.
                pools = (each for each in gc.get_referrers(cuda.MemPool) if issubclass(type(each), cuda.MemPool))
                if not self._makers and any(pool not in self._plain for pool in pools):
                    self._makers.add(threading.main_thread().ident)

    def _hook(self, pool_class: Any) -> Callable[[], None]:
        original = pool_class.__init__

        @functools.wraps(original)
        def init(pool: Any, *args: Any, **kwargs: Any) -> None:
            if (args[0] if args else kwargs.get("allocator")) is None:
                self._plain.add(pool)
            else:
                with self._lock:  # waits for a reading that has passed its check
                    self._makers.add(threading.get_ident())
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
        if self._makers and self._makers != {threading.get_ident()} and os.environ.get(_VARIABLE) != "1":
            return REASON
        return None

    def __enter__(self) -> None:
        self._lock.acquire()
        if reason := self.why_unsafe():
            self._lock.release()
            raise UnavailableError(f"The allocator cannot be read: {reason}.")

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def _after_fork(self) -> None:
        self._lock = threading.RLock()


custom_pools = CustomPools()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=custom_pools._after_fork)
