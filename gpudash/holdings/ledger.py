"""Counts each block once, under the name that suits it best, so that the list adds up to what is allocated."""

import bisect
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from gpudash.analysis.oom.failure import FAILED_CALL, HANDLED, STORED
from gpudash.backend.torch.tensors import ObjectKind
from gpudash.holdings.names import Name
from gpudash.holdings.reach import HeldAs
from gpudash.holdings.release_lines import Keepers
from gpudash.model.memory_usage import Holder
from gpudash.model.units import MIB, format_bytes

_KINDS = ("variable", "local", "output", "library", "traceback", "cycle")
_VIEW_SHARE, _LEAST_VIEWED_BYTES = 0.25, MIB
_IN_GRAPHS = "Keep a loss as .item() or .detach(), not with its graph."
_IN_HANDLER = "The error keeps its frames until the except block ends. Retry after the block, not inside it."


class Claim(NamedTuple):
    """A name, and the storages that it keeps alive."""

    name: Name
    """Without its target."""
    target_kind: ObjectKind | None
    uses: Mapping[int, HeldAs]
    """By the address of a storage. Names for the same object share it."""
    own_bytes: int = 0
    """If it is a tensor."""
    length: int = 0
    """If it is a container."""


class AllocatedBlocks:
    """The allocated blocks of a device, by address: each one's size and what was requested."""

    def __init__(self, blocks: Mapping[int, tuple[int, int]]) -> None:
        self.all = blocks
        self._addresses = sorted(blocks)

    def holding(self, address: int) -> int | None:
        """Gives the start of the block that holds an address, or `None` for memory that is not the allocator's, such as
        another library's.
        """
        if address in self.all:
            return address
        start = self._addresses[bisect.bisect(self._addresses, address) - 1] if self.all else address
        return start if start < address < start + self.all[start][0] else None


def _name_rank(name: Name) -> tuple[int, int]:
    """Gives the rank of its kind, and how vague it is."""
    is_vague = name.text in (STORED, HANDLED) or (name.kind == "output" and not name.text.startswith("Out["))
    return _KINDS.index(name.kind), (is_vague or name.is_library_local) + (name.text == FAILED_CALL)


class Ledger:
    """Assigns each block to one of the names that claim it."""

    def __init__(self, claims: list[Claim], blocks: AllocatedBlocks, viewed: Mapping[int, int]) -> None:
        self._blocks = blocks
        self._viewed: Counter[int] = Counter()
        block_of = {address: block for address in viewed if (block := blocks.holding(address)) is not None}
        for address, block in block_of.items():
            self._viewed[block] += viewed[address]
        aliases: dict[int, list[Claim]] = defaultdict(list)
        for claim in claims:
            aliases[id(claim.uses)].append(claim)
        self._aliases = list(aliases.values())
        self._claims = [
            min(group, key=lambda each: (_name_rank(each.name), len(each.name.text))) for group in self._aliases
        ]
        """The best of each group of aliases, which stands for the group."""
        self._uses = [{block_of[at]: use for at, use in each.uses.items() if at in block_of} for each in self._claims]
        self._claimants: dict[int, list[int]] = defaultdict(list)
        for index, uses in enumerate(self._uses):
            for block in uses:
                self._claimants[block].append(index)
        self._reached = [sum(blocks.all[block][0] for block in uses) for uses in self._uses]
        self._ranks = [
            {use: self._rank(index, use) for use in set(uses.values())} for index, uses in enumerate(self._uses)
        ]
        self._owners = {block: self._best(block) for block in self._claimants}

    def _best(self, block: int) -> int:
        return min(self._claimants[block], key=lambda index: self._ranks[index][self._uses[index][block]])

    def _rank(self, index: int, use: HeldAs) -> tuple[object, ...]:
        """A model before the optimizer that also has its parameters, and a list before its loop's variable."""
        name, kind, _, own_bytes, _ = self._claims[index]
        is_its_own = use is HeldAs.STATE or (kind is ObjectKind.MODULE and use is not HeldAs.TENSORS)
        is_indirect = use is HeldAs.GRAPH or (kind is ObjectKind.OPTIMIZER and not is_its_own)
        kind_rank, is_vague = _name_rank(name)
        by_size = (-self._reached[index], -own_bytes)
        return kind_rank > 1, is_indirect, kind_rank, is_vague, not is_its_own, *by_size, len(name.text)

    def owner_of(self, block: int) -> tuple[Claim, HeldAs] | None:
        """Gives the claim that a block is counted under, and how that holds it."""
        index = self._owners.get(block)
        return None if index is None else (self._claims[index], self._uses[index][block])

    def unnamed(self) -> dict[int, tuple[int, int]]:
        return {block: sizes for block, sizes in self._blocks.all.items() if block not in self._owners}

    def _view_note(self, blocks: list[int]) -> str | None:
        sizes = {block: self._blocks.all[block][1] for block in blocks}
        wasteful = [
            block
            for block, size in sizes.items()
            if size >= max(_LEAST_VIEWED_BYTES, self._viewed[block] / _VIEW_SHARE)
        ]
        if not wasteful:
            return None
        viewed, kept = sum(self._viewed[block] for block in wasteful), sum(sizes[block] for block in wasteful)
        return f"A view of {format_bytes(viewed)} keeps {format_bytes(kept)} alive. Keep its .clone() instead."

    def _holder(self, label: str, blocks: list[int], release: str | None) -> Holder:
        name, indices = self._claims[self._owners[blocks[0]]].name, self._all_claimants(blocks)
        by_use, shared = Counter[str](), 0
        others = {index: _others(name, self._aliases[index]) for index in indices}
        for block in blocks:
            size = self._blocks.all[block][0]
            by_use[self._uses[self._owners[block]][block].value] += size
            shared += size * any(others[index] for index in self._claimants[block])
        sharers = dict.fromkeys(other for labels in others.values() for other in labels)
        for errors in (STORED, HANDLED):
            if any(other.startswith(f"{errors}:") for other in sharers):
                sharers.pop(errors, None)
        keeps_graphs = by_use[HeldAs.GRAPH] > MIB and name.kind != "traceback" and not name.is_library_local
        note = _IN_HANDLER if label.startswith(HANDLED) else self._view_note(blocks) or _IN_GRAPHS * keeps_graphs
        return Holder(
            name=label,
            size_bytes=by_use.total(),
            kind=name.kind,
            bytes_by_use=dict((+by_use).most_common()),
            shared_with=tuple(sharers),
            shared_bytes=shared,
            release=release,
            note=note or None,
        )

    def _all_claimants(self, blocks: list[int]) -> list[int]:
        return sorted({index for block in blocks for index in self._claimants[block]})

    def _keepers(self, blocks: list[int], cyclic: Collection[int]) -> Keepers:
        claims = (each for index in self._all_claimants(blocks) for each in self._aliases[index])
        # An object such as a trainer reads best before the model that it holds.
        names = [each.name for each in sorted(claims, key=_is_torch_object)]
        return Keepers(self._claims[self._owners[blocks[0]]].name, names, any(each in cyclic for each in blocks))

    def holders(
        self, write_lines: Callable[[list[Keepers]], list[str | None]], cyclic: Collection[int]
    ) -> list[Holder]:
        """Gives the named holders, largest first. `cyclic` has the storages that only the collector can free."""
        owned: dict[str, list[int]] = defaultdict(list)
        for block, index in self._owners.items():
            owned[self._claims[index].name.label].append(block)
        order = sorted(owned, key=lambda label: -sum(self._blocks.all[block][0] for block in owned[label]))
        lines = write_lines([self._keepers(owned[label], cyclic) for label in order])
        return [self._holder(label, owned[label], line) for label, line in zip(order, lines, strict=True)]


def _others(name: Name, aliases: list[Claim]) -> list[str]:
    """Gives the labels that are not this name's, nor a vaguer way to say it."""
    labels = (each.name.label for each in aliases)
    return [each for each in labels if each != name.label and not name.text.startswith(f"{each}:")]


def _is_torch_object(claim: Claim) -> bool:
    """Gives whether the variable that its line deletes is itself a tensor, a model or an optimizer."""
    return bool(claim.target_kind and claim.name.removal and claim.name.removal.root == claim.name.text)
