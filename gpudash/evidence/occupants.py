"""Says what each block was that was allocated at an OOM, from a search of the heap."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from gpudash.analysis.oom import growth
from gpudash.analysis.oom.failure import FAILED_CALL, HolderFacts, KvCache, Label, Occupants, Situation
from gpudash.backend.torch import features, torch_access
from gpudash.backend.torch.tensors import ObjectKind, TensorFacts
from gpudash.evidence.observations import HeapObservations
from gpudash.holdings.ledger import AllocatedBlocks, Claim, Ledger
from gpudash.holdings.names import Name
from gpudash.holdings.reach import HeldAs
from gpudash.holdings.scan import HeapSearch
from gpudash.model.gpu import Device
from gpudash.model.memory_usage import Holder
from gpudash.model.oom import USES

Blocks = Mapping[int, tuple[int, int]]
"""The size and the requested size of each block, by address."""

_NOT_SEARCHED = (
    "The error was caught, so the heap has not been searched, and activations are among the other memory. "
    "gpudash.last_oom() searches it."
)
_FRAMES_GONE = (
    "The error's frames were gone by the time of the search, so activations cannot be told from the other memory. "
    "To see them, call gpudash.last_oom() inside the except block."
)
_ALLOCATED_SINCE = "More has been allocated since, so activations cannot be told from the other memory."
_MOST_HOLDERS, _MOST_ACTIVATIONS = 32, 16
_MOST_SHARE_NOW = 1.02  # of the bytes in the error's message, which are rounded
_MOST_NUMBERS_IN_A_LOSS = 1024  # it may have one for each sample
_LEFTOVERS = ("traceback", "cycle")


@dataclass(frozen=True, kw_only=True)
class BlocksInFrames:
    """What the frames told of the blocks at the moment of failure."""

    uses: Mapping[int, tuple[str, int]] = field(default_factory=dict)
    """The use and the size of each weight, gradient and piece of state, by address."""
    of_model: frozenset[int] = frozenset()
    """The addresses of those that are the running model's."""
    bucket_bytes: int = 0
    of_earlier_errors: Mapping[int, str] = field(default_factory=dict)
    """The name of the error that held each, by address."""


class Moment(NamedTuple):
    """What is known of the moment of failure before the search."""

    situation: Situation
    in_frames: BlocksInFrames
    blocks: Blocks | None
    """`None` if no snapshot was taken."""
    allocated: int


class SearchResult(NamedTuple):
    """The occupants, the situation with its gaps filled, and the holder of each block that has one."""

    occupants: Occupants
    situation: Situation
    holder_of_block: Mapping[int, str]


class _OwnedBlock(NamedTuple):
    """A block, the claim that it is counted under, and its key in `bytes_by_use`."""

    address: int
    claim: Claim
    held_as: HeldAs
    use: str


def _earlier_errors(held: Mapping[int, str], blocks: Blocks) -> list[HolderFacts]:
    sizes: Counter[str] = Counter()
    for address, name in held.items():
        sizes[name] += blocks.get(address, (0, 0))[0]
    return [
        HolderFacts(
            holder=Holder(name=name, size_bytes=size, kind="traceback"),
            labels=(Label(name),),
            bytes_by_use={"other": size},
        )
        for name, size in (+sizes).items()
    ]


def without_search(moment: Moment, note: str = _NOT_SEARCHED) -> Occupants:
    uses = Counter(parameters=0, gradients=moment.in_frames.bucket_bytes, state=0)
    for use, size in moment.in_frames.uses.values():
        uses[use] += size
    uses["other"] = max(0, moment.allocated - uses.total())
    holders = _earlier_errors(moment.in_frames.of_earlier_errors, moment.blocks or {})
    return Occupants(bytes_by_use=dict(uses), holders=tuple(holders), note=note)


def _label(name: Name) -> Label:
    return Label(name.text, name.place, is_code=name.kind not in _LEFTOVERS and name.text != FAILED_CALL)


def _is_piece_of(piece: TensorFacts, whole: TensorFacts, batch_size: int | None) -> bool:
    """Gives whether a smaller tensor of the same type differs from the whole in one dimension only: the batch's."""
    is_alike = (piece.element_bytes, piece.is_floating, len(piece.shape)) == (
        whole.element_bytes,
        whole.is_floating,
        len(whole.shape),
    )
    if not is_alike or not 0 < piece.size < whole.size:
        return False
    differing = [own for own, other in zip(piece.shape, whole.shape, strict=True) if own != other]
    return len(differing) == 1 and batch_size in (None, differing[0])


class _Classifier:
    """Gives each block of the failure a use and a holder."""

    def __init__(self, search: HeapSearch, seen: HeapObservations, moment: Moment) -> None:
        self._search, self._seen, self._moment = search, seen, moment
        self._situation, self._in_frames = moment.situation, moment.in_frames
        self._all_blocks = blocks = search.blocks if moment.blocks is None else moment.blocks
        # An earlier error is not to blame for what a live name holds too.
        uses = {id(each.uses): each.uses for each in search.claims if each.name.kind not in _LEFTOVERS}
        live = {address for each in uses.values() for address in each}
        self._of_errors = {at: name for at, name in self._in_frames.of_earlier_errors.items() if at not in live}
        self._blocks = {at: sizes for at, sizes in blocks.items() if at not in self._of_errors}
        # An address may have been used again since, for a block of another size.
        same = {at: size for at, size in search.reach.viewed.items() if search.blocks.get(at) == blocks.get(at)}
        self._ledger = Ledger(search.claims, AllocatedBlocks(self._blocks), same)
        self._labels = {each.name.label: _label(each.name) for each in search.claims}
        self._owned: dict[str, list[_OwnedBlock]] = defaultdict(list)
        """By the name of the holder."""
        for address in self._blocks:
            if owner := self._ledger.owner_of(address):
                self._owned[owner[0].name.label].append(_OwnedBlock(address, *owner, self._use(address, *owner)))

    def holder_of_block(self) -> dict[int, str]:
        return {each.address: name for name, owned in self._owned.items() for each in owned} | self._of_errors

    def _use(self, address: int, claim: Claim, held_as: HeldAs) -> str:
        seen, situation = self._seen, self._situation
        if found := self._in_frames.uses.get(address) or seen.uses.get(address):
            return found[0]
        if held_as in (HeldAs.PARAMETERS, HeldAs.GRADIENTS):
            return str(held_as)
        if address in seen.kv_cache and situation.phase in ("inference", None):
            return "kv_cache"
        if claim.name.kind == "traceback" or held_as is HeldAs.BUFFERS:
            return "other"
        shape = seen.tensors[address].shape if address in seen.tensors else ()
        is_batch = claim.target_kind is ObjectKind.TENSOR and len(shape) > 1 and shape[0] == situation.batch_size
        is_of_pass = situation.is_in_a_pass and claim.name.text == FAILED_CALL
        is_of_graph = held_as is HeldAs.GRAPH or address in seen.with_graph
        return "activations" if is_of_graph or is_batch or is_of_pass else "other"

    def _piece_bytes(self, address: int) -> int | None:
        """Gives the size of another tensor that could be joined to this one."""
        if (whole := self._seen.tensors.get(address)) is None:
            return None
        pieces = (each for each in self._seen.tensors.values() if _is_piece_of(each, whole, self._situation.batch_size))
        return next((each.size for each in pieces), None)

    def _facts(self, holder: Holder) -> HolderFacts:
        uses, seen, owned = Counter[str](), self._seen, self._owned.get(holder.name, [])
        for each in owned:
            uses[each.use] += self._blocks[each.address][0]
        direct = [each.address for each in owned if each.held_as is HeldAs.TENSORS]
        shapes = [seen.tensors[each].shape for each in direct if each in seen.tensors]
        largest = max(direct, key=lambda address: self._blocks[address][0], default=0)
        is_one_tensor = 2 * self._blocks.get(largest, (0, 0))[0] > holder.size_bytes
        is_of_model = any(each.address in self._in_frames.of_model or each.address in seen.of_model for each in owned)
        alike = max(Counter(each[1:] for each in shapes).values(), default=0)
        if owned and owned[0].claim.length and not is_of_model:  # such as a list of copies of the model
            alike = max(alike, sum(each.use == "parameters" for each in owned))
        return HolderFacts(
            holder=holder,
            labels=tuple(self._labels.get(each, Label(each)) for each in (holder.name, *holder.shared_with)),
            bytes_by_use=dict(uses) or dict(holder.bytes_by_use) or {"other": holder.size_bytes},
            items=min(owned[0].claim.length or alike, alike) if alike > 1 and holder.name != FAILED_CALL else 0,
            piece_bytes=self._piece_bytes(largest) if is_one_tensor else None,
            has_graph=not seen.with_graph.isdisjoint(direct),
            is_tiny=all(math.prod(each) <= _MOST_NUMBERS_IN_A_LOSS for each in shapes),
            is_a_librarys=bool(owned) and owned[0].claim.name.is_library_local,
            is_of_model=is_of_model,
        )

    def _worth_reading(self, listed: list[Holder]) -> list[Holder]:
        """Gives the largest holders, and any that has a graph: on an older torch, that has only its scalars counted."""
        with_graph = [
            each
            for each in listed[_MOST_HOLDERS:]
            if any(block.address in self._seen.with_graph for block in self._owned.get(each.name, ()))
        ]
        return [*listed[:_MOST_HOLDERS], *with_graph[:_MOST_HOLDERS]]

    def _unnamed_list(self, freed: list[int]) -> HolderFacts | None:
        """A comprehension's list is dropped as the error passes, so all that is left of it is blocks of one size."""
        is_building = any(each.is_in_comprehension for each in self._situation.positions if not each.is_in_model)
        _, count = max(Counter(filter(None, freed)).items(), key=lambda each: each[0] * each[1], default=(0, 0))
        if not is_building or count < growth.FEWEST_STEPS or self._situation.phase == "loading":
            return None
        holder = Holder(name=str(growth.UNNAMED_LIST), size_bytes=sum(freed), kind="local")
        return HolderFacts(
            holder=holder, labels=(growth.UNNAMED_LIST,), bytes_by_use={"other": sum(freed)}, items=count
        )

    def _kv_cache(self, size: int) -> KvCache | None:
        seen, situation = self._seen, self._situation
        shapes = (seen.tensors[each].shape for each in seen.kv_cache if each in seen.tensors)
        lengths = [shape[-2] for shape in shapes if len(shape) > 2]
        if not size or not any(lengths):
            return None
        filled = 1.0 if situation.sequence_length == 1 else situation.progress  # a prompt fills it layer by layer
        layers = situation.model and situation.model.layers
        if filled < 1 and layers and seen.has_library_cache:
            # It gets keys and values as each layer runs, unless some layers have no attention.
            filled = min(1.0, max(filled - 1 / layers.length, len(lengths) / (2 * layers.length)))
        elif not seen.kv_cache_grows:
            filled = 1.0
        return KvCache(size, max(lengths), filled, seen.kv_cache_grows)

    def _count_named(self) -> tuple[Counter[str], Counter[int]]:
        """Gives the bytes by use of the blocks that have a holder, and how many activations there are of each size."""
        uses, sizes = Counter(dict.fromkeys(USES, 0)), Counter[int]()
        for each in (each for owned in self._owned.values() for each in owned):
            requested = self._blocks[each.address][1]
            uses[each.use] += requested
            if each.use == "activations":
                sizes[requested] += 1
        return uses, sizes

    def occupants(self, *, has_frames: bool) -> Occupants:
        situation, graphs, (uses, sizes) = self._situation, self._seen.graphs, self._count_named()
        # A block with no holder has been freed since, as an operator's temporaries are, or only C++ holds it.
        freed, native = list[int](), list[int]()
        for address, block in self._ledger.unnamed().items():
            if known := self._in_frames.uses.get(address):
                uses[known[0]] += block[1]
            else:
                (native if self._search.blocks.get(address) == block else freed).append(block[1])
        is_autocast = situation.phase == "inference" and bool(situation.in_force.autocast)
        listed = self._search.holders(self._ledger, 0, is_autocast=is_autocast)
        holders = [*map(self._facts, self._worth_reading(listed)), *_earlier_errors(self._of_errors, self._all_blocks)]
        probable = [each for each in listed if each.name not in self._owned]
        uses["gradients"] += sum(each.bytes_by_use.get("gradients", 0) for each in probable)
        # An older torch does not show what a graph has saved.
        hidden = native if graphs and torch_access.lacks(features.SAVED_TENSOR_DATA) else []
        explained = sum(each.size_bytes for each in probable) - (0 if hidden else sum(native))
        unnamed = max(0, sum(freed) + sum(hidden) - max(0, explained))
        if not has_frames:
            del uses["activations"], uses["kv_cache"]
        elif being_built := self._unnamed_list(freed):
            holders.append(being_built)
        elif situation.is_in_a_pass or hidden:
            uses["activations"] += unnamed if situation.is_in_a_pass else max(0, unnamed - sum(freed))
            sizes.update(freed + hidden)
        uses["other"] = max(0, self._moment.allocated - uses.total() + uses["other"])
        return Occupants(
            bytes_by_use=dict(uses),
            holders=tuple(sorted(holders, key=lambda each: -each.holder.size_bytes)),
            passes=graphs.passes if graphs else 0,
            score_bytes=sum(size * sizes[size] for size in graphs.score_sizes) if graphs else 0,
            largest_activations=tuple(sorted(sizes.elements(), reverse=True)[:_MOST_ACTIVATIONS]),
            last_pass=(graphs.saved_bytes, graphs.largest_bytes) if graphs else (0, 0),
            kv_cache=self._kv_cache(uses["kv_cache"]),
            additions_elsewhere=self._seen.additions,
            note=" ".join(filter(None, [None if has_frames else _FRAMES_GONE, self._search.why_cut_short()])) or None,
        )


def _with_weights_on_their_way(found: SearchResult) -> SearchResult:
    """Counts as weights what a loader has put on the GPU but not yet into the model."""
    situation, uses = found.situation, dict(found.occupants.bytes_by_use)
    if situation.phase != "loading" or not (model := situation.model):
        return found
    in_loader = sum(each.bytes_by_use.get("other", 0) for each in found.occupants.holders if each.is_a_librarys)
    size = min(in_loader, model.weight_bytes - model.loaded_bytes)
    uses |= {"parameters": uses["parameters"] + size, "other": uses["other"] - size}
    return found._replace(
        occupants=replace(found.occupants, bytes_by_use=uses),
        situation=replace(situation, model=replace(model, loaded_bytes=model.loaded_bytes + size)),
    )


def search(device: Device, error: BaseException | None, moment: Moment, *, is_unchanged: bool) -> SearchResult:
    """`error` is the OOM if it still has its frames. With no snapshot, it goes by the blocks that are allocated now."""
    if not moment.allocated:
        return SearchResult(Occupants(bytes_by_use=dict.fromkeys(USES, 0)), moment.situation, {})
    heap = HeapSearch(device, error, keeps_lists_whole=True)
    with heap.running():
        if moment.blocks is None and heap.allocated > _MOST_SHARE_NOW * moment.allocated:
            return SearchResult(without_search(moment, _ALLOCATED_SINCE), moment.situation, {})
        seen = HeapObservations(heap, moment.situation, is_unchanged=is_unchanged)
    situation = seen.added_to(moment.situation)
    classifier = _Classifier(heap, seen, moment._replace(situation=situation))
    found = SearchResult(classifier.occupants(has_frames=error is not None), situation, classifier.holder_of_block())
    return _with_weights_on_their_way(found)
