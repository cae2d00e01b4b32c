"""Runs one search for the names that hold a GPU's memory."""

import contextlib
import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from gpudash.analysis.oom.failure import STORED
from gpudash.backend import devices
from gpudash.backend.python import exceptions, garbage_collection, inside, main_thread
from gpudash.backend.torch import allocator, cublas, features, memory, modules, thread_state, torch_access
from gpudash.backend.torch.tensors import ObjectKind, TensorReader
from gpudash.holdings import names, release_lines, unnamed
from gpudash.holdings.heap import Deadline, Heap, OutOfTimeError, rows_of_types
from gpudash.holdings.ledger import AllocatedBlocks, Claim, Ledger
from gpudash.holdings.pieces import Splitter
from gpudash.holdings.reach import Reach
from gpudash.holdings.release_lines import Keepers
from gpudash.model import forks
from gpudash.model.gpu import Device
from gpudash.model.memory_usage import Holder
from gpudash.model.result import Results

_LONGEST_SECONDS = 5.0
# What it takes to add up the result, which must also fit in that time.
_SECONDS_PER_CLAIMED_BLOCK, _SECONDS_PER_OBJECT = 3e-6, 4e-6
_SEEDS = (ObjectKind.TENSOR, ObjectKind.PARAMETER, ObjectKind.STORAGE, ObjectKind.NODE, ObjectKind.CHECKPOINT)
_CONTAINERS = ("dict", "list", "tuple", "cell", "set", "Tensor", "Parameter")
_OF_TRACEBACKS = {"traceback", "FrameInfo"}
_UNATTRIBUTED = "Held from C++, as by TorchScript or a running operator."

_one_at_a_time = threading.Lock()


@forks.in_child
def _new_lock() -> None:
    global _one_at_a_time  # noqa: PLW0603
    _one_at_a_time = threading.Lock()


class HeapSearch:
    """One walk through the heap, which collects each name's claim."""

    def __init__(
        self, device: Device, failure: BaseException | None = None, *, keeps_lists_whole: bool = False
    ) -> None:
        """`failure` is an OOM whose frames are to be named as they were when they ran."""
        assert device.index is not None
        self._device, self._index, self._failure = device, device.index, failure
        # What has the OOM itself, as a variable does after `except ... as error`, does not hold what its frames hold.
        self._barred = frozenset(map(id, exceptions.parts_of(failure)))
        self.reader, self.heap, self._deadline = TensorReader(device.index), Heap(), Deadline(_LONGEST_SECONDS)
        self.reach = Reach(self.heap, self.reader, self._deadline)
        self._splitter = Splitter(self.heap, self.reader, keeps_lists_whole=keeps_lists_whole)
        self.claims: list[Claim] = []
        self.allocated = 0
        self.blocks: Mapping[int, tuple[int, int]] = {}
        """The size and the requested size of each block that is allocated now, by address."""
        self.is_whole = True
        self._cyclic: set[int] = set()
        self._weight_casts: Counter[int] = Counter()
        self._bucket_bytes = 0

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Searches, and keeps the objects that it found in `heap` until the block ends."""
        # A collection would run the user's finalizers, and change what is being counted.
        with _one_at_a_time, main_thread.paused(), garbage_collection.paused(), self.reader.quietly():
            try:
                self.allocated, self.blocks = allocator.allocated_blocks(self._device)
                self._claim_all()
                yield
            finally:
                self.heap.clear()
                self._failure = None

    def members(self, *kinds: ObjectKind | None) -> list[Any]:
        return [each for each in list(self.heap.members.values()) if self.reader.kind_of(type(each)) in kinds]

    def _seeds(self, objects: list[object]) -> list[int]:
        reader = self.reader
        rows = rows_of_types(objects, lambda cls: reader.kind_of(cls) in _SEEDS)
        return [
            row
            for row in rows
            if reader.kind_of(type(objects[row])) != ObjectKind.TENSOR or reader.may_hold(objects[row])
        ]

    def _claim_all(self) -> None:
        try:
            if self.allocated:
                self.heap.fill(self._seeds, names.stops(), names.running_values(), self._deadline)
            garbage = self.heap.garbage()
            self._deadline.set_aside(_SECONDS_PER_OBJECT * len(self.heap.members))
            self._claim_names()
            self._claim_garbage(garbage)
            self._deadline.check()
            self._cyclic = self.reach.behind_cycles(self._barred)
        except OutOfTimeError:
            self.is_whole = False
        self._note_native_sizes()
        if memory.why_no_blocks():
            self.blocks = {address: (size, size) for address, size in self.reach.sizes.items()}

    def _claim_names(self) -> None:
        """Takes tensors and models first and long containers last, so that running out of time loses least."""
        heap, reader, barred, counted = self.heap, self.reader, self._barred, set()
        roots = names.roots(heap, self._failure)
        found: dict[int, names.Name] = {}
        for root in roots:
            self._deadline.check()
            found.update((id(name), name) for name in self._splitter.split(root) if id(name.target) not in barred)
        claims: dict[int, Claim] = {}
        try:
            for key in sorted(found, key=lambda key: len(heap.children.get(id(found[key].target), ()))):
                self._deadline.check()
                name, target = found[key], id(found[key].target)
                uses = self.reach.of([target], name.around | barred)
                if id(uses) not in counted:
                    counted.add(id(uses))
                    self._deadline.set_aside(_SECONDS_PER_CLAIMED_BLOCK * len(uses))
                kind, length = reader.kind_of(type(name.target)), inside.length_of(name.target)
                claims[key] = Claim(name._replace(target=None), kind, uses, self.reach.bytes_of(target), length)
        finally:
            of_models = {id(name.target): claims[key].uses for key, name in found.items() if key in claims}
            self.claims += [_without_model(claims[key], of_models) for key in found if key in claims]

    def _claim_garbage(self, groups: list[list[int]]) -> None:
        alike: dict[names.Name, list[int]] = {}
        for group in groups:
            classes = Counter(inside.name_of_class(type(self.heap.members[key])) for key in group)
            telling = ", ".join([name for name, _ in classes.most_common() if name not in _CONTAINERS][:3])
            name = names.Name("reference cycle" + (f" ({telling})" if telling else ""), "cycle", None)
            if classes.keys() & _OF_TRACEBACKS:  # such as the one before the last, or what formatting it left
                name = names.Name(STORED, "traceback", None)
            alike.setdefault(name, []).extend(group)
        self.claims += [Claim(name, None, self.reach.of(keys)) for name, keys in alike.items()]

    def _note_native_sizes(self) -> None:
        for each in self.members(ObjectKind.PARAMETER, ObjectKind.MODULE):
            if not self.reader.is_tensor(each):
                self._bucket_bytes += modules.ddp_bucket_bytes(each, self.reader)
            elif (facts := self.reader.facts_of(each)).requires_grad and facts.is_float32:
                self._weight_casts[facts.size // 2] += 1

    def holders(self, ledger: Ledger, allocated: int, *, is_autocast: bool) -> list[Holder]:
        """Lists a ledger's holders, with what only C++ holds. They add up to `allocated`."""
        namespace = names.user_namespace()
        imported = [name for name, value in list(namespace.items()) if inside.is_module_named(value, name)]

        def write_lines(keepers: list[Keepers]) -> list[str | None]:
            """A search that was cut short may have missed a name, so no line is sure to free anything."""
            return release_lines.write(keepers, imported) if self.is_whole else [None] * len(keepers)

        found = ledger.holders(write_lines, self._cyclic)
        casts = self._weight_casts if is_autocast else Counter[int]()
        if self.is_whole:
            sizes = unnamed.NativeSizes(cublas.workspace_sizes(self._index), casts, self._bucket_bytes)
            found += unnamed.probable_holders(ledger.unnamed(), sizes, imported)
        if (rest := allocated - sum(holder.size_bytes for holder in found)) > 0:
            note = _UNATTRIBUTED if self.is_whole else None
            found.append(Holder(name="unattributed", size_bytes=rest, kind="unattributed", note=note))
        return sorted(found, key=lambda holder: -holder.size_bytes)

    def why_cut_short(self) -> str | None:
        return (
            None if self.is_whole else f"The search stopped after {_LONGEST_SECONDS:.0f} s, so some names are missing."
        )


def _without_model(claim: Claim, of_models: Mapping[int, Mapping[int, object]]) -> Claim:
    """An attribute of a module does not claim the model's own weights, which a list or a graph there may reach."""
    if claim.name.module is None:
        return claim
    of_model = of_models.get(claim.name.module, {})
    return claim._replace(uses={at: use for at, use in claim.uses.items() if at not in of_model})


def scan(device: Device) -> Results[Holder]:
    if reason := devices.why_unused(device):
        return Results(note=f"Nothing holds memory on this GPU: {reason}.")
    is_autocast = thread_state.is_autocast() or bool(main_thread.ask(thread_state.is_autocast))
    search = HeapSearch(device)
    with search.running():
        if not search.allocated:
            return Results(note="Nothing is allocated on this GPU.")
    ledger = Ledger(search.claims, AllocatedBlocks(search.blocks), search.reach.viewed)
    holders, note = search.holders(ledger, search.allocated, is_autocast=is_autocast), search.why_cut_short()
    too_old = torch_access.lacks(features.SAVED_TENSOR_DATA)
    if too_old and not note and any(each.kind == "unattributed" for each in holders):
        note = f"What autograd's graphs keep is unattributed: to name it, {too_old}."
    return Results(holders, note)
