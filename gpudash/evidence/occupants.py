"""Says what each block was that was allocated at an OOM, from a search of the heap."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from gpudash.analysis.oom import growth, loops
from gpudash.analysis.oom.failure import FAILED_CALL, HolderFacts, KvCache, Occupants, Situation
from gpudash.backend.python import inside
from gpudash.backend.torch import features, modules, torch_access
from gpudash.backend.torch.tensors import ObjectKind, TensorFacts
from gpudash.evidence import graphs
from gpudash.evidence.training import Inventory
from gpudash.holdings import names
from gpudash.holdings.ledger import AllocatedBlocks, Claim, Ledger
from gpudash.holdings.reach import HeldAs
from gpudash.holdings.scan import HeapSearch
from gpudash.model.gpu import Device
from gpudash.model.memory_usage import Holder
from gpudash.model.oom import USES

Blocks = Mapping[int, tuple[int, int]]
"""The size and the requested size of each block, by address."""

NOT_SEARCHED = (
    "The error was caught, so the heap has not been searched, and activations are among the other memory. "
    "gpudash.last_oom() searches it."
)
_FRAMES_GONE = (
    "The error's frames were gone by the time of the search, so activations cannot be told from the other memory. "
    "To see them, call gpudash.last_oom() inside the except block."
)
_KV_CACHE = re.compile(r"(^|_)(kv|k|v|key|value)_?caches?$|^cache_[kv]$|^past(_key_values?|_kv)?$")
_MOST_HOLDERS, _MOST_ACTIVATIONS = 32, 16
_IN_A_PASS = ("forward", "backward", "inference")


@dataclass(frozen=True, kw_only=True)
class Known:
    """What the frames told of the blocks at the moment of failure."""

    uses: Mapping[int, tuple[str, int]]
    """The use and the size of each weight, gradient and piece of state, by address."""
    of_model: frozenset[int]
    """The addresses of those that are the running model's."""
    bucket_bytes: int
    of_earlier_errors: Mapping[int, str]


NOTHING_KNOWN = Known(uses={}, of_model=frozenset(), bucket_bytes=0, of_earlier_errors={})


class Searched(NamedTuple):
    """The result of a search: the occupants, the situation with its gaps filled, and each named block's holder."""

    occupants: Occupants
    situation: Situation
    holder_of_block: Mapping[int, str]


def _earlier_errors(known: Known, blocks: Blocks) -> list[HolderFacts]:
    sizes: Counter[str] = Counter()
    for address, name in known.of_earlier_errors.items():
        sizes[name] += blocks.get(address, (0, 0))[0]
    return [
        HolderFacts(holder=Holder(name=name, size_bytes=size, kind="traceback"), bytes_by_use={"other": size})
        for name, size in (+sizes).items()
    ]


def without_search(known: Known, blocks: Blocks, allocated: int, note: str = NOT_SEARCHED) -> Occupants:
    uses = Counter(dict.fromkeys(("parameters", "gradients", "state"), 0))
    for use, size in known.uses.values():
        uses[use] += size
    uses["gradients"] += known.bucket_bytes
    uses["other"] = max(0, allocated - uses.total())
    return Occupants(bytes_by_use=dict(uses), holders=tuple(_earlier_errors(known, blocks)), note=note)


def of_empty_gpu(situation: Situation) -> Searched:
    return Searched(Occupants(bytes_by_use=dict.fromkeys(USES, 0)), situation, {})


def _is_library_cache(cls: type) -> bool:
    bases = inside.bases_of(cls)
    return any(
        inside.name_of_class(each) == "Cache" and "transformers" in inside.module_of_class(each) for each in bases
    )


class _Observations:
    """What is read from the heap's objects while the search still has them."""

    def __init__(self, search: HeapSearch, situation: Situation) -> None:
        reader = search.reader
        self.tensors: dict[int, TensorFacts] = {}
        """The largest tensor on each storage, by address."""
        self.with_graph: set[int] = set()
        for tensor in search.members(ObjectKind.TENSOR):
            for extent in reader.extents_of(tensor):
                if extent.address not in self.tensors or extent.used == extent.size:
                    self.tensors[extent.address] = reader.facts_of(tensor)
                if reader.autograd_of(tensor)[1] is not None:
                    self.with_graph.add(extent.address)
        inventory = Inventory(reader, search.members(ObjectKind.MODULE, ObjectKind.OPTIMIZER))
        self.uses = inventory.uses()
        # The frames may not have led to the model, or to its optimizer.
        model = inventory.likeliest_model()
        later, early = inventory.facts(model), situation.model
        is_better = (
            later
            and situation.phase
            and (not early or (not early.optimizer and later.weight_bytes == early.weight_bytes))
        )
        self.model = later if is_better and situation.phase != "loading" else early
        self.of_model = inventory.addresses_of(model) if self.model is later and later else set()
        has_checkpoints = bool(search.members(ObjectKind.CHECKPOINT))
        self.graphs = graphs.read(reader, search.members(ObjectKind.NODE), has_checkpoints=has_checkpoints)
        self.kv_cache, self.kv_cache_grows = self._find_kv_cache(search, inventory)
        self.kv_cache_grows |= growth.is_concatenating(situation)
        self.added_elsewhere = {name for each in self._helpers(inventory) for name in loops.added_to_by(each.__code__)}

    def _find_kv_cache(self, search: HeapSearch, inventory: Inventory) -> tuple[set[int], bool]:
        classes = {id(type(each)): type(each) for each in search.members(None)}
        wanted = {key for key, cls in classes.items() if _is_library_cache(cls)}
        caches = [each for each in search.members(None) if id(type(each)) in wanted]
        found = set(search.reach.of(list(map(id, caches)))) if caches else set()
        found.update(
            at for claim in search.claims if _KV_CACHE.search(growth.last_word(claim.name.text)) for at in claim.uses
        )
        for _, module in (each for model in inventory.models for each in modules.walk(model)):
            buffers = (value for name, value in modules.own_buffers(module).items() if _KV_CACHE.search(name))
            found.update(extent.address for each in buffers for extent in search.reader.extents_of(each))
        return found, any("Dynamic" in inside.name_of_class(type(each)) for each in caches)

    @staticmethod
    def _helpers(inventory: Inventory) -> list[Any]:
        """Gives the user's functions that a step may have called: global ones, methods of modules, and hooks."""
        found = list(names.user_namespace().values())
        for _, module in (each for model in inventory.models for each in modules.walk(model)):
            hooks = (value for name, value in modules.other_attributes(module).items() if name.endswith("_hooks"))
            found += [each for table in hooks for each in inside.items_of(table)]
            found += [
                inside.namespace_of(type(module)).get(name) for name in ("forward", "training_step", "validation_step")
            ]
        return [each for each in found if names.is_users_function(each)]


class _Classifier:
    """Gives each block of the failure a use and a holder."""

    def __init__(
        self, search: HeapSearch, seen: _Observations, situation: Situation, known: Known, blocks: Blocks
    ) -> None:
        self._search, self._seen, self._situation, self._known = search, seen, situation, known
        self._blocks = {at: sizes for at, sizes in blocks.items() if at not in known.of_earlier_errors}
        # An address may have been used again since, for a block of another size.
        same = {at: size for at, size in search.reach.viewed.items() if search.blocks.get(at) == blocks.get(at)}
        self.ledger = Ledger(search.claims, AllocatedBlocks(self._blocks), same)

    def _use(self, address: int, claim: Claim, held_as: HeldAs) -> str:
        seen, situation = self._seen, self._situation
        if found := self._known.uses.get(address) or seen.uses.get(address):
            return found[0]
        if held_as in (HeldAs.PARAMETERS, HeldAs.GRADIENTS):
            return str(held_as)
        if address in seen.kv_cache and situation.phase in ("inference", None):
            return "kv_cache"
        if claim.name.kind == "traceback" or held_as is HeldAs.BUFFERS:
            return "other"
        shape = seen.tensors[address].shape if address in seen.tensors else ()
        is_batch = claim.target_kind is ObjectKind.TENSOR and len(shape) > 1 and shape[0] == situation.batch_size
        is_of_pass = situation.phase in _IN_A_PASS and claim.name.text == FAILED_CALL
        return (
            "activations"
            if held_as is HeldAs.GRAPH or address in seen.with_graph or is_batch or is_of_pass
            else "other"
        )

    def _piece_bytes(self, address: int) -> int | None:
        """Finds a smaller tensor that differs from this one in a single dimension, and divides it."""
        whole = self._seen.tensors.get(address)
        for each in self._seen.tensors.values() if whole else ():
            if whole and len(each.shape) == len(whole.shape) and 0 < each.size < whole.size and each[1:3] == whole[1:3]:
                differing = [pair for pair in zip(each.shape, whole.shape, strict=True) if pair[0] != pair[1]]
                if len(differing) == 1 and differing[0][0] == (self._situation.batch_size or differing[0][0]):
                    return each.size
        return None

    def _facts(self, holder: Holder, owned: list[tuple[int, Claim, HeldAs, str]]) -> HolderFacts:
        uses, seen = Counter[str](), self._seen
        for address, _, _, use in owned:
            uses[use] += self._blocks[address][0]
        direct = [address for address, _, held_as, _ in owned if held_as is HeldAs.TENSORS]
        largest = max(direct, key=lambda address: self._blocks[address][0], default=0)
        is_one_tensor = 2 * self._blocks.get(largest, (0, 0))[0] > holder.size_bytes
        alike = max(
            Counter(seen.tensors[each].shape[1:] for each in direct if each in seen.tensors).values(), default=0
        )
        return HolderFacts(
            holder=holder,
            bytes_by_use=dict(uses) or dict(holder.bytes_by_use) or {"other": holder.size_bytes},
            items=min(owned[0][1].length or alike, alike) if owned and holder.name != FAILED_CALL and alike > 1 else 0,
            piece_bytes=self._piece_bytes(largest) if is_one_tensor else None,
            has_graph=not seen.with_graph.isdisjoint(direct),
            is_scalars=all(seen.tensors[each].shape in ((), (1,)) for each in direct if each in seen.tensors),
            is_of_model=any(each[0] in self._known.of_model or each[0] in seen.of_model for each in owned),
            is_added_to_elsewhere=growth.last_word(holder.name) in seen.added_elsewhere,
        )

    def occupants(self, allocated: int, *, has_frames: bool) -> Occupants:
        situation, known, blocks = self._situation, self._known, self._blocks
        uses, sizes = Counter(dict.fromkeys(USES, 0)), Counter[int]()
        owned: dict[str, list[tuple[int, Claim, HeldAs, str]]] = defaultdict(list)
        freed, native = list[int](), list[int]()
        for address, (_, requested) in blocks.items():
            if owner := self.ledger.owner_of(address):
                owned[owner[0].name.label].append((address, *owner, use := self._use(address, *owner)))
                uses[use] += requested
                sizes[requested] += use == "activations"
            elif address in known.uses:
                uses[known.uses[address][0]] += requested
            else:
                (native if self._search.blocks.get(address) == blocks[address] else freed).append(requested)
        listed = self._search.holders(
            self.ledger, 0, is_autocast=situation.phase == "inference" and bool(situation.in_force.autocast)
        )
        holders = [self._facts(each, owned[each.name]) for each in self._worth_reading(listed, owned)]
        probable = [each for each in listed if each.name not in owned or not owned[each.name]]
        uses["gradients"] += sum(each.bytes_by_use.get("gradients", 0) for each in probable)
        # An older torch does not show what a graph has saved.
        hidden = native if self._seen.graphs and torch_access.lacks(features.SAVED_TENSOR_DATA) else []
        explained = sum(each.size_bytes for each in probable) - (0 if hidden else sum(native))
        unnamed = max(0, sum(freed) + sum(hidden) - max(0, explained))
        if has_frames and (items := self._items_of_unnamed_list(freed)):
            holder = Holder(name=growth.UNNAMED_LIST, size_bytes=sum(freed), kind="local")
            holders.append(HolderFacts(holder=holder, bytes_by_use={"other": sum(freed)}, items=items))
        elif has_frames and (situation.phase in _IN_A_PASS or hidden):
            uses["activations"] += unnamed if situation.phase in _IN_A_PASS else max(0, unnamed - sum(freed))
            sizes.update(freed + hidden)
        if not has_frames:
            del uses["activations"], uses["kv_cache"]
        uses["other"] = max(0, allocated - uses.total() + uses["other"])
        score_sizes = self._seen.graphs.score_sizes if self._seen.graphs else ()
        return Occupants(
            bytes_by_use=dict(uses),
            holders=tuple(holders),
            passes=self._seen.graphs.passes if self._seen.graphs else 0,
            score_bytes=sum(size * sizes[size] for size in score_sizes),
            largest_activations=tuple(sorted(sizes.elements(), reverse=True)[:_MOST_ACTIVATIONS]),
            last_pass=(found.saved_bytes, found.largest_bytes) if (found := self._seen.graphs) else (0, 0),
            kv_cache=self._kv_cache(uses["kv_cache"]),
            note=" ".join(filter(None, [None if has_frames else _FRAMES_GONE, self._search.why_cut_short()])) or None,
        )

    def _worth_reading(
        self, listed: list[Holder], owned: Mapping[str, list[tuple[int, Claim, HeldAs, str]]]
    ) -> list[Holder]:
        """Gives the largest holders, and any that has a graph: on an older torch, that has only its scalars counted."""
        with_graph = (
            each
            for each in listed[_MOST_HOLDERS:]
            if any(block[0] in self._seen.with_graph for block in owned[each.name])
        )
        return [*listed[:_MOST_HOLDERS], *list(with_graph)[:_MOST_HOLDERS]]

    def _items_of_unnamed_list(self, freed: list[int]) -> int:
        """A comprehension's list is dropped as the error passes, so all that is left of it is blocks of one size."""
        is_building = any(each.is_in_comprehension for each in self._situation.positions if not each.is_in_model)
        size, count = max(Counter(freed).items(), key=lambda each: each[0] * each[1], default=(0, 0))
        return (
            count if is_building and count >= growth.FEWEST_STEPS and self._situation.phase != "loading" and size else 0
        )

    def _kv_cache(self, size: int) -> KvCache | None:
        shapes = (self._seen.tensors[each].shape for each in self._seen.kv_cache if each in self._seen.tensors)
        tokens = max((shape[-2] for shape in shapes if len(shape) > 2), default=0)
        return KvCache(size, tokens) if size and tokens and self._seen.kv_cache_grows else None


def _filled_in(situation: Situation, seen: _Observations) -> Situation:
    """Adds what only the heap tells. What the frames told of the moment of failure counts for more."""
    in_force, found = situation.in_force, seen.graphs
    situation = replace(situation, model=seen.model)
    in_force = replace(in_force, optimizer=seen.model.optimizer if seen.model else None)
    if found and situation.phase in ("forward", "backward", "optimizer"):
        in_force = replace(
            in_force,
            autocast=found.autocast if in_force.autocast is None else in_force.autocast or found.autocast,
            checkpointing=in_force.checkpointing or found.checkpointing,
            attention=in_force.attention or found.attention,
        )
        if situation.batch_size is None:
            situation = replace(situation, batch_size=found.batch_size, sequence_length=found.sequence_length)
    return replace(situation, in_force=in_force)


def search(
    device: Device,
    error: BaseException | None,
    situation: Situation,
    known: Known,
    blocks: Blocks | None,
    allocated: int,
) -> Searched:
    """`error` is the OOM if it still has its frames. Without `blocks`, it goes by those that are allocated now."""
    heap = HeapSearch(device, error, keeps_lists_whole=True)
    with heap.running():
        seen = _Observations(heap, situation)
    blocks, situation = heap.blocks if blocks is None else blocks, _filled_in(situation, seen)
    classifier = _Classifier(heap, seen, situation, known, blocks)
    occupants = classifier.occupants(allocated, has_frames=error is not None)
    holders = sorted([*occupants.holders, *_earlier_errors(known, blocks)], key=lambda each: -each.holder.size_bytes)
    named = {address: owner[0].name.label for address in blocks if (owner := classifier.ledger.owner_of(address))}
    return Searched(replace(occupants, holders=tuple(holders)), situation, named | dict(known.of_earlier_errors))
