"""Counts what autograd saves for backward, by the module that was running."""

import contextlib
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from gpudash.backend.torch import torch_access
from gpudash.backend.torch.tensors import TensorReader
from gpudash.model import failures

OUTSIDE = 0
"""Stands for the id of a module, for what is saved while none is running."""


class _Storage:
    """Lives as long as a graph keeps some tensor on one storage."""

    def __init__(self, on_release: Callable[[], None]) -> None:
        self._on_release = on_release

    def __del__(self) -> None:
        self._on_release()


class _Packed(NamedTuple):
    """What a graph keeps in place of a saved tensor."""

    tensor: Any
    version: int
    storages: list[_Storage]


def _unpack(packed: _Packed) -> Any:
    """With hooks on, torch leaves out its own check for changes in place, and would compute wrong gradients."""
    if packed.tensor._version != packed.version:
        raise RuntimeError(
            "one of the variables needed for gradient computation has been modified by an inplace operation"
        )
    return packed.tensor


class SavedTensorCounter:
    """Follows the bytes that graphs keep, and remembers how they were divided when they were most."""

    def __init__(self, reader: TensorReader, running_module: Callable[[], Any]) -> None:
        self._reader, self._running_module = reader, running_module
        self.weights: set[tuple[int, int]] = set()
        """The storages that are not to be counted. Each key comes with its size, since a freed one's is used again."""
        self._alive: weakref.WeakValueDictionary[int, _Storage] = weakref.WeakValueDictionary()
        self._now, self._peak = Counter[int](), Counter[int]()
        self._total = self._peak_total = 0
        self._thread: int | None = None
        """The thread on which the hooks are on."""
        self.was_interrupted = False

    def peak(self) -> Counter[int]:
        """Gives the bytes by the id of the module."""
        if self._total > self._peak_total:
            self._peak, self._peak_total = self._now.copy(), self._total
        return self._peak

    def _pack(self, tensor: Any) -> _Packed:
        kept: list[_Storage] = []
        if not torch_access.in_backward():  # there, a checkpoint is making again what it did not keep
            with failures.swallowed("counting a saved tensor"), self._reader.quietly():
                storages = self._reader.storages_of(tensor)
                kept = [self._count(*each) for each in storages.items() if each not in self.weights]
        # A result would be in a cycle with its node. A weight stays itself, since sharding swaps its storage.
        return _Packed(tensor if tensor.is_leaf else tensor.detach(), tensor._version, kept)

    def _count(self, key: int, size: int) -> _Storage:
        if (storage := self._alive.get(key)) is None:
            owner = OUTSIDE if (module := self._running_module()) is None else id(module)
            storage = self._alive[key] = _Storage(lambda: self._change(owner, -size))
            self._change(owner, size)
        return storage

    def _change(self, owner: int, size: int) -> None:
        if size < 0:
            self.peak()
        self._now[owner] += size
        self._total += size

    @property
    def is_on(self) -> bool:
        return self._thread is not None

    def begin(self) -> None:
        """Turns the hooks on for this thread, unless it has hooks of its own or `torch.func` forbids them."""
        if torch_access.can_add_saved_tensor_hooks():
            torch_access.push_saved_tensor_hooks(self._pack, _unpack)
            self._thread = threading.get_ident()
        else:
            self.was_interrupted = True

    def end(self) -> None:
        """Turns the hooks off, if this is their thread and no others are on top of them."""
        if self._thread == threading.get_ident() and torch_access.pop_saved_tensor_hooks(_unpack):
            self._thread = None

    @contextlib.contextmanager
    def giving_way_to_torch_func(self) -> Iterator[None]:
        """Turns the hooks off before `torch.func.grad` and its kin run, since they would raise."""

        def give_way() -> None:
            if self._thread == threading.get_ident():
                self.was_interrupted = True
                self.end()

        remove = torch_access.before_saved_tensor_hooks_are_forbidden(give_way)
        try:
            yield
        finally:
            remove()
