"""Counts each block once, under the name that suits it best, so that the list adds up to what is allocated."""

import bisect
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from gpudash.backend.torch.tensors import ObjectKind
from gpudash.holdings.names import ANY_TRACEBACK, Name
from gpudash.holdings.reach import HeldAs
from gpudash.model.memory_usage import Holder
from gpudash.model.units import MIB, format_bytes

_KINDS = ("variable", "local", "output", "library", "traceback", "cycle")
_CALLS = {"output": "gpudash.release_outputs()", "traceback": "gpudash.release_tracebacks()", "cycle": "gc.collect()"}
_STEP = re.compile(r"[.\[]")
_VIEW_SHARE, _LEAST_VIEWED_BYTES = 0.25, MIB
_UNATTRIBUTED = "Held from C++, as by DDP's buckets, TorchScript or a running operator."


class Claim(NamedTuple):
    """A name, and the storages that it keeps alive."""

    name: Name
    """Without its target."""
    target_kind: ObjectKind | None
    uses: Mapping[int, HeldAs]
    """By the address of a storage."""
    own_bytes: int = 0
    """If it is a tensor."""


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


def _text(name: Name) -> str:
    return name.text + name.place


def _line(names: list[Name]) -> str:
    """Writes the code that deletes these names.

    It names each reference once, however many aliases lead there, and nothing inside what goes anyway.
    """
    by_text = {name.deletable or "": name for name in {name.slot or name.deletable: name for name in names}.values()}
    outer = [text for text in by_text if not any(text[: step.start()] in by_text for step in _STEP.finditer(text))]
    outer.sort(key=lambda text: -len(_STEP.findall(text)))  # an alias's path can go through a shallower one
    deleted = [text for text in outer if not by_text[text].is_amid_list]
    statements = [f"{text} = None" for text in outer if by_text[text].is_amid_list]
    return "; ".join(statements + [f"del {', '.join(deleted)}"] * bool(deleted))


def _release(names: list[Name]) -> str:
    by_place: dict[str, list[Name]] = defaultdict(list)
    for name in names:
        if name.deletable:
            by_place[name.place].append(name)
    calls = dict.fromkeys(_CALLS[name.kind] for name in names if name.kind in _CALLS)
    calls = calls or dict.fromkeys(_CALLS["cycle"] for name in names if name.is_cyclic)
    here = "; ".join(filter(None, [_line(by_place.pop("", [])), *calls]))
    return "\n".join(filter(None, [*(f"{_line(local)}  #{place}" for place, local in by_place.items()), here]))


class Ledger:
    """Assigns each block to one of the names that claim it."""

    def __init__(self, claims: list[Claim], blocks: AllocatedBlocks, viewed: Mapping[int, int]) -> None:
        self._claims, self._blocks = claims, blocks
        self._viewed: Counter[int] = Counter()
        block_of = {address: block for address in viewed if (block := blocks.holding(address)) is not None}
        for address, block in block_of.items():
            self._viewed[block] += viewed[address]
        self._uses = [{block_of[at]: use for at, use in claim.uses.items() if at in block_of} for claim in claims]
        self._claimants: dict[int, list[int]] = defaultdict(list)
        for index, uses in enumerate(self._uses):
            for block in uses:
                self._claimants[block].append(index)
        self._reached = [sum(blocks.all[block][0] for block in uses) for uses in self._uses]
        self._owners = {
            block: min(indices, key=lambda index, block=block: self._rank(index, block)) if indices[1:] else indices[0]  # type: ignore[misc]
            for block, indices in self._claimants.items()
        }

    def _rank(self, index: int, block: int) -> tuple[object, ...]:
        """A model before the optimizer that also has its parameters, and a list before its loop's variable."""
        (name, kind, _, own_bytes), use = self._claims[index], self._uses[index][block]
        is_its_own = use is HeldAs.STATE or (kind is ObjectKind.MODULE and use is not HeldAs.TENSORS)
        is_vague = name.text == ANY_TRACEBACK or (name.kind == "output" and not name.text.startswith("Out["))
        is_vague |= name.is_library_local
        kind_rank = _KINDS.index(name.kind)
        is_indirect = use is HeldAs.GRAPH or (kind is ObjectKind.OPTIMIZER and not is_its_own)
        return (
            kind_rank > 1,
            is_indirect,
            kind_rank,
            is_vague,
            not is_its_own,
            -self._reached[index],
            -own_bytes,
            len(name.text),
        )

    def name_of(self, block: int, size: int) -> str | None:
        is_named = block in self._owners and self._blocks.all[block][0] == size
        return _text(self._claims[self._owners[block]].name) if is_named else None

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

    def _holder(self, index: int, blocks: list[int]) -> Holder:
        name, by_use, shared, sharers = self._claims[index].name, Counter[str](), 0, {index}
        for block in blocks:
            size, claimants = self._blocks.all[block][0], self._claimants[block]
            by_use[self._uses[index][block].value] += size
            sharers.update(claimants)
            shared += size * (len(claimants) > 1 and any(self._is_other(name, each) for each in claimants))
        names = [self._claims[each].name for each in sorted(sharers)]
        others = dict.fromkeys(_text(self._claims[each].name) for each in sorted(sharers) if self._is_other(name, each))
        if any(text.startswith(f"{ANY_TRACEBACK}:") for text in others):
            others.pop(ANY_TRACEBACK, None)
        is_passing = name.is_library_local and self._claims[index].target_kind is ObjectKind.TENSOR
        keeps_graphs = by_use[HeldAs.GRAPH] > MIB and name.kind != "traceback" and not is_passing
        in_graphs = "Keep a loss as .item() or .detach(), not with its graph." if keeps_graphs else None
        return Holder(
            name=_text(name),
            size_bytes=by_use.total(),
            kind=name.kind,
            bytes_by_use=dict((+by_use).most_common()),
            shared_with=tuple(others),
            shared_bytes=shared,
            release=_release(names) or None,
            note=self._view_note(blocks) or in_graphs,
        )

    def _is_other(self, name: Name, index: int) -> bool:
        other = self._claims[index].name
        return _text(other) != _text(name) and not (other.text == ANY_TRACEBACK and name.kind == "traceback")

    def holders(self, allocated: int, workspace_sizes: Collection[int]) -> list[Holder]:
        owned: dict[int, list[int]] = defaultdict(list)
        for block, index in self._owners.items():
            owned[index].append(block)
        found = [self._holder(index, blocks) for index, blocks in owned.items()]
        unnamed = [sizes for block, sizes in self._blocks.all.items() if block not in self._owners]
        if workspaces := [size for size, requested in unnamed if requested in workspace_sizes]:
            note = f"{len(workspaces)} in all. cuBLAS keeps one for each thread and stream that has multiplied."
            release = "gpudash.release_cublas_workspaces()"
            found.append(
                Holder(
                    name="probable cuBLAS workspace",
                    size_bytes=sum(workspaces),
                    kind="workspace",
                    release=release,
                    note=note,
                )
            )
        if (rest := allocated - sum(holder.size_bytes for holder in found)) > 0:
            found.append(Holder(name="unattributed", size_bytes=rest, kind="unattributed", note=_UNATTRIBUTED))
        return sorted(found, key=lambda holder: -holder.size_bytes)
