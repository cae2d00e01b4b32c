"""Runs one search for the names that hold a GPU's memory."""

import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from gpudash.backend import devices
from gpudash.backend.python import garbage_collection, main_thread
from gpudash.backend.torch import allocator, cublas, features, memory, torch_access
from gpudash.backend.torch.tensors import ObjectKind, TensorReader
from gpudash.holdings import inside, names
from gpudash.holdings.heap import Deadline, Heap, OutOfTimeError, rows_of_types
from gpudash.holdings.ledger import AllocatedBlocks, Claim, Ledger
from gpudash.holdings.reach import HeldAs, Reach
from gpudash.model import forks
from gpudash.model.gpu import Device
from gpudash.model.memory_usage import Holder
from gpudash.model.result import Results

_LONGEST_SECONDS = 5.0
_SEEDS = (ObjectKind.TENSOR, ObjectKind.PARAMETER, ObjectKind.STORAGE, ObjectKind.NODE, ObjectKind.CHECKPOINT)
_CONTAINERS = ("dict", "list", "tuple", "cell", "set", "Tensor", "Parameter")

_OF_TRACEBACKS = {"traceback", "FrameInfo"}

_one_at_a_time = threading.Lock()


@forks.in_child
def _new_lock() -> None:
    global _one_at_a_time  # noqa: PLW0603
    _one_at_a_time = threading.Lock()


class HolderSearch(NamedTuple):
    """The result of a search: the holders, and a way to name any block."""

    holders: Results[Holder]
    name_of_block: Callable[[int, int], str | None]
    """Takes its address and size."""


class _Search:
    """One walk through the heap, which collects each name's claim."""

    def __init__(self, index: int) -> None:
        self._reader, self._heap, self._deadline = TensorReader(index), Heap(), Deadline(_LONGEST_SECONDS)
        self.reach = Reach(self._heap, self._reader, self._deadline)
        self.claims: list[Claim] = []

    def _seeds(self, objects: list[object]) -> list[int]:
        reader = self._reader
        rows = rows_of_types(objects, lambda cls: reader.kind_of(cls) in _SEEDS)
        return [
            row
            for row in rows
            if reader.kind_of(type(objects[row])) != ObjectKind.TENSOR or reader.may_hold(objects[row])
        ]

    def _claim_names(self) -> None:
        reached: dict[tuple[int, frozenset[int]], dict[int, HeldAs]] = {}
        for name in names.find(self._heap, self._reader):
            if (key := (id(name.target), name.around)) not in reached:
                reached[key] = self.reach.of([id(name.target)], name.around)
            kind = self._reader.kind_of(type(name.target))
            self.claims.append(
                Claim(
                    name._replace(target=None, is_cyclic=key[0] in self.reach.cyclic),
                    kind,
                    reached[key],
                    self.reach.bytes_of(key[0]),
                )
            )

    def _claim_garbage(self, groups: list[list[int]]) -> None:
        alike: dict[names.Name, list[int]] = {}
        for group in groups:
            classes = Counter(inside.name_of_class(type(self._heap.members[key])) for key in group)
            telling = ", ".join([name for name, _ in classes.most_common() if name not in _CONTAINERS][:3])
            name = names.Name("reference cycle" + (f" ({telling})" if telling else ""), "cycle", None)
            if classes.keys() & _OF_TRACEBACKS:  # such as the one before the last, or what formatting it left
                name = names.Name(names.ANY_TRACEBACK, "traceback", None)
            alike.setdefault(name, []).extend(group)
        self.claims += [Claim(name, None, self.reach.of(keys)) for name, keys in alike.items()]

    def run(self) -> bool:
        """Gives whether it finished in time."""
        # A collection would run the user's finalizers, and change what is being counted.
        with garbage_collection.paused(), self._reader.quietly():
            try:
                self._heap.fill(self._seeds, names.stops(), names.running_values(), self._deadline)
                garbage = self._heap.garbage()
                self._claim_names()
                self._claim_garbage(garbage)
            except OutOfTimeError:
                return False
            finally:
                self._heap.clear()
        return True


def scan(device: Device) -> HolderSearch:
    if reason := devices.why_unused(device):
        return HolderSearch(Results(note=f"Nothing holds memory on this GPU: {reason}."), lambda *_: None)
    assert device.index is not None
    with _one_at_a_time, main_thread.paused():
        # First, because once the collector is back on, it may free a cycle that the search has counted.
        allocated, blocks = allocator.allocated_blocks(device)
        if not allocated:
            return HolderSearch(Results(note="Nothing is allocated on this GPU."), lambda *_: None)
        search = _Search(device.index)
        is_whole = search.run()
    if memory.why_no_blocks():
        blocks = {address: (size, size) for address, size in search.reach.sizes.items()}
    ledger = Ledger(search.claims, AllocatedBlocks(blocks), search.reach.viewed)
    holders = ledger.holders(allocated, cublas.workspace_sizes(device.index))
    if not is_whole:
        holders = [replace(each, note=None) if each.kind == "unattributed" else each for each in holders]
    note = None if is_whole else f"The search stopped after {_LONGEST_SECONDS:.0f} s, so some names are missing."
    too_old = torch_access.lacks(features.SAVED_TENSOR_DATA)
    if too_old and not note and any(each.kind == "unattributed" for each in holders):
        note = f"What autograd's graphs keep is unattributed: to name it, {too_old}."
    return HolderSearch(Results(holders, note), ledger.name_of)
