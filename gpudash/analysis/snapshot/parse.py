"""Checks the dicts of `torch.cuda.memory._snapshot()`, of any version, and turns them into tables."""

import itertools
import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpudash.analysis.packing import Ints
from gpudash.analysis.snapshot.fields import LARGEST_SIZE, Catalogue, Records, listed
from gpudash.analysis.snapshot.stacks import StackCatalogue
from gpudash.analysis.snapshot.tables import (
    ABSENT,
    NO_STACK,
    Action,
    Annotation,
    Blocks,
    Entries,
    Segments,
    State,
    Tables,
)
from gpudash.model.errors import FileFormatError
from gpudash.model.units import MIB

MAX_ROWS = 100_000_000
_MAX_DEVICES = 1024
_ENTRIES_AT_ONCE = 4096  # so many dicts stay in the processor's cache while each of their fields is read
_FREES = [Action.FREE_REQUESTED, Action.FREE_COMPLETED]
_STATES = [state.name.lower() for state in State]
_PENDING_AS_DOCUMENTED = "active_awaiting_free"


def _is_text(value: object) -> bool:
    return isinstance(value, str)


def _is_pool_id(value: object) -> bool:
    return isinstance(value, tuple) and len(value) == 2 and all(type(n) is int and 0 <= n < 2**53 for n in value)


def _forward_stack(lines: object) -> tuple[str, ...] | None:
    """Reads the forward pass's stack of a backward allocation.

    No figure depends on it, so one of an unknown shape is passed over.
    """
    return tuple(lines) if isinstance(lines, list) and all(map(_is_text, lines)) else None


def _count(lists: Sequence[Sequence[Any]], what: str) -> int:
    """A pickle can repeat one long list many times at no cost in size."""
    if (count := sum(map(len, lists))) > MAX_ROWS:
        raise FileFormatError(f"it has {count:,} {what}, and the limit is {MAX_ROWS:,}")
    return count


def _modern_block(block: dict[str, Any]) -> dict[str, Any]:
    """Gives a block in today's shape. Before torch 2.1, a block kept its request and stack in `history`."""
    match block.get("history"):
        case [dict(latest), *_]:
            return {"requested_size": latest.get("real_size", ABSENT), "frames": latest.get("frames")} | block
    return block


class _Parser:
    """Turns one snapshot's dicts into columns, and numbers the stacks, pools and texts in them."""

    def __init__(self, *, is_brief: bool) -> None:
        self._is_brief = is_brief
        self.stacks = StackCatalogue()
        self.pools = Catalogue(_is_pool_id, "a pair of whole numbers", [(0, 0)])
        self.actions = Catalogue(_is_text, "text", [action.name.lower() for action in Action])
        self.texts: Catalogue[str] = Catalogue(_is_text, "text")
        self.forward_stacks: Catalogue[tuple[str, ...]] = Catalogue(lambda _: True, "lines of text")

    def segments(self, records: Records) -> Segments:
        size = records.numbers("total_size", below=LARGEST_SIZE)
        kinds = records.ids("segment_type", Catalogue(_is_text, "text", ["small"]), None)
        return Segments(
            device=records.numbers("device", 0, below=_MAX_DEVICES),
            address=records.numbers("address"),
            size=size,
            stream=records.numbers("stream", 0),
            pool=records.ids("segment_pool_id", self.pools, None).clip(0),
            is_small=np.where(kinds == ABSENT, size == 2 * MIB, kinds == 0).astype(np.int64),
            is_expandable=records.numbers("is_expandable", 0, below=2),
            stack=self.stacks.ids(records.values("frames", ())),
        )

    def blocks(self, lists: list[Sequence[Any]], segments: Segments) -> Blocks:
        _count(lists, "blocks")
        records = Records(list(itertools.chain.from_iterable(lists)), "block {}")
        if any(records.values("history")):
            records = Records(list(map(_modern_block, records.items)), "block {}")
        names = [*_STATES, _PENDING_AS_DOCUMENTED]
        state = records.ids("state", Catalogue(names.__contains__, f"one of {', '.join(_STATES)}", names))
        state = state.clip(State.INACTIVE, State.ACTIVE_PENDING_FREE)
        size = records.numbers("size", below=LARGEST_SIZE)
        if not (size.all() and segments.size.all()):
            raise FileFormatError("it has a block or a segment of no bytes")
        requested = records.numbers("requested_size", ABSENT, below=LARGEST_SIZE)
        segment = np.repeat(np.arange(len(lists)), np.array(list(map(len, lists)), np.int64))
        _check_sizes(segments, np.bincount(segment, size, len(segments)).astype(np.int64))
        # Blocks tile their segment, which is all that the old format says of their addresses.
        address = np.cumsum(size) - size + (segments.address - np.cumsum(segments.size) + segments.size)[segment]
        stated = records.numbers("address", ABSENT)
        if len(astray := np.flatnonzero((stated != ABSENT) & (stated != address))):
            raise FileFormatError(f"the block at {stated[astray[0]]:#x} does not start where the one before it ends")
        is_live = state != State.INACTIVE
        if len(overfull := np.flatnonzero(is_live & (requested > size))):
            raise FileFormatError(f"the block at {address[overfull[0]]:#x} is smaller than what it holds")
        return Blocks(
            segment=segment,
            address=address,
            size=size,
            requested=np.where(requested == ABSENT, size, requested) * is_live,
            state=state,
            stack=self.stacks.ids(records.values("frames", ())),
        )

    def entries(self, records: Records) -> Entries:
        action = records.ids("action", self.actions)
        address = records.numbers("addr", ABSENT)
        if (action == Action.OOM).any():
            address = np.where(action == Action.OOM, records.numbers("device_free", ABSENT), address)
        size = records.numbers("size", ABSENT)
        is_placed = (action >= Action.ALLOC) & (action < Action.OOM)
        if (is_placed & ((address == ABSENT) | (size == ABSENT) | (size >= LARGEST_SIZE))).any():
            placed = records.only(np.flatnonzero(is_placed))
            placed.numbers("addr")
            placed.numbers("size", below=LARGEST_SIZE)
        rows = np.flatnonzero(~np.isin(action, _FREES)) if self._is_brief else np.arange(len(action))
        detailed = records.only(rows)
        forward = [None if lines is None else _forward_stack(lines) for lines in detailed.values("forward_frames")]

        def spread(column: Ints, elsewhere: int = ABSENT) -> Ints:
            whole = np.full(len(action), elsewhere)
            whole[rows] = column
            return whole

        return Entries(
            action=action,
            address=address,
            size=size.clip(0),
            stream=records.numbers("stream", 0),
            time_us=records.numbers("time_us", ABSENT),
            stack=spread(self.stacks.ids(detailed.values("frames", ())), NO_STACK),
            pool=spread(detailed.ids("pool_id", self.pools, None)),
            compile_context=spread(detailed.ids("compile_context", self.texts, None)),
            user_metadata=spread(detailed.ids("user_metadata", self.texts, None)),
            forward_stack=spread(self.forward_stacks.ids(forward)),
        )

    def trace(self, items: Sequence[Any], device: int, on_entries: Callable[[int], None]) -> Entries:
        pieces = []
        for first in range(0, max(1, len(items)), _ENTRIES_AT_ONCE):
            piece = items[first : first + _ENTRIES_AT_ONCE]
            pieces.append(vars(self.entries(Records(piece, f"entry {{}} of device {device}", first))))
            on_entries(len(piece))
        return Entries(**{name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]})


def _check_sizes(segments: Segments, in_blocks: Ints) -> None:
    if len(unequal := np.flatnonzero(in_blocks != segments.size)):
        row = unequal[0]
        raise FileFormatError(
            f"the segment at {segments.address[row]:#x} has {segments.size[row]:,} bytes, "
            f"but its blocks add up to {in_blocks[row]:,}"
        )


def _check_apart(segments: Segments) -> None:
    overlaps = (segments.address[1:] < (segments.address + segments.size)[:-1]) & (np.diff(segments.device) == 0)
    if len(rows := np.flatnonzero(overlaps)):
        first, second = segments.address[rows[0] : rows[0] + 2]
        raise FileFormatError(f"the segments at {first:#x} and {second:#x} overlap")


def _annotations(items: object) -> list[Annotation]:
    """Reads the snapshot's annotations. They only label the timeline, so one of an unknown shape is passed over."""
    found = []
    for item in listed(items or (), "'external_annotations'"):
        match item:
            case {"name": str(name), "stage": str(stage), "time_us": int(time), "device": int(device)} if (
                0 <= time < 2**53 and abs(device) < _MAX_DEVICES
            ):
                found.append(Annotation(name, stage, device, time))
    return found


def _settings_json(settings: object) -> str:
    def plain(mapping: object, levels: int) -> dict[str, Any]:
        items = mapping.items() if isinstance(mapping, dict) and levels else ()
        return {
            key: plain(value, levels - 1) if isinstance(value, dict) else value
            for key, value in items
            if isinstance(key, str) and isinstance(value, dict | str | int | float)
        }

    return json.dumps(plain(settings, levels=2))


def _top_level(raw: object) -> dict[str, Any]:
    match raw:
        case {"traceEvents": _} | [{"ph": _}, *_]:
            raise FileFormatError("it is a profiler's trace, which load_trace() opens")
        case [] | [{"total_size": _}, *_]:
            return {"segments": raw}
        case dict() if "segments" in raw or "device_traces" in raw:
            return raw
    raise FileFormatError(f"what it holds, of type {type(raw).__name__}, has neither segments nor device traces")


def parse(
    raw: object, on_progress: Callable[[int, int], None] = lambda _done, _total: None, *, is_brief: bool = False
) -> Tables:
    """Raises a `FileFormatError` whose text is a clause. Progress is in trace entries.

    Brief tables take half the time. They lack the stacks and metadata of frees, which only saving needs.
    """
    top, parser = _top_level(raw), _Parser(is_brief=is_brief)
    records = Records(listed(top.get("segments", ()), "'segments'"), "segment {}")
    segments = parser.segments(records)
    order = np.lexsort((segments.address, segments.device))
    segments = segments[order]
    _check_apart(segments)
    lists = [listed(records.items[row].get("blocks"), f"'blocks' of segment {row}") for row in order]
    blocks = parser.blocks(lists, segments)

    traces = [listed(trace, "a device's trace") for trace in listed(top.get("device_traces") or (), "'device_traces'")]
    if len(traces) > _MAX_DEVICES:
        raise FileFormatError(f"it has traces of {len(traces):,} devices, and the limit is {_MAX_DEVICES:,}")
    traces += [()] * (int(segments.device.max(initial=-1)) + 1 - len(traces))
    done, total = 0, _count(traces, "trace entries")

    def on_entries(count: int) -> None:
        nonlocal done
        done += count
        on_progress(done, total)

    entries = [parser.trace(trace, device, on_entries) for device, trace in enumerate(traces)]
    return Tables(
        segments=segments,
        blocks=blocks,
        traces=entries,
        **parser.stacks.columns(),
        pools=parser.pools.values,
        actions=parser.actions.values,
        texts=parser.texts.values,
        forward_stacks=parser.forward_stacks.values,
        annotations=_annotations(top.get("external_annotations")),
        settings_json=_settings_json(top.get("allocator_settings")),
        cells=_cells(top.get("gpudash_cells")),
    )


def _cells(names: object) -> list[tuple[str, str]]:
    items = names.items() if isinstance(names, dict) else ()
    return [(file, cell) for file, cell in items if isinstance(file, str) and isinstance(cell, str)]
