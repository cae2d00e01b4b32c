"""Turns tables back into the pickle that torch writes and its viewer opens."""

import json
import pickle
from typing import Any

from gpudash.analysis.snapshot.tables import ABSENT, Action, Columns, Entries, State, Tables

_PROTOCOL = 4  # the newest that the viewer's own unpickler reads

Stacks = list[list[dict[str, Any]]]


def _rows(columns: Columns) -> "zip[tuple[int, ...]]":
    return zip(*(column.tolist() for column in vars(columns).values()), strict=True)


def _segments(tables: Tables, stacks: Stacks) -> list[dict[str, Any]]:
    segments: list[dict[str, Any]] = [
        {
            "device": device,
            "address": address,
            "total_size": size,
            "allocated_size": 0,
            "active_size": 0,
            "requested_size": 0,
            "stream": stream,
            "segment_type": "small" if is_small else "large",
            "segment_pool_id": tables.pools[pool],
            "is_expandable": bool(is_expandable),
            "frames": stacks[stack],
            "blocks": [],
        }
        for device, address, size, stream, pool, is_small, is_expandable, stack in _rows(tables.segments)
    ]
    states = [state.name.lower() for state in State]
    for row, address, size, requested, state, stack in _rows(tables.blocks):
        segment = segments[row]
        segment["allocated_size"] += size * (state == State.ACTIVE_ALLOCATED)
        segment["active_size"] += size * (state != State.INACTIVE)
        segment["requested_size"] += requested
        block = {"address": address, "size": size, "requested_size": requested, "state": states[state]}
        segment["blocks"].append(block | {"frames": stacks[stack]})
    return segments


def _trace(entries: Entries, tables: Tables, stacks: Stacks) -> list[dict[str, Any]]:
    trace, forward_stacks = [], list(map(list, tables.forward_stacks))
    for action, address, size, stream, time_us, stack, pool, compile_context, user_metadata, forward in _rows(entries):
        entry = {"action": tables.actions[action], "size": size, "stream": stream, "frames": stacks[stack]}
        if address != ABSENT:
            entry["device_free" if action == Action.OOM else "addr"] = address
        if time_us != ABSENT:
            entry["time_us"] = time_us
        if pool != ABSENT:
            entry["pool_id"] = tables.pools[pool]
        if compile_context != ABSENT:
            entry["compile_context"] = tables.texts[compile_context]
        if user_metadata != ABSENT:
            entry["user_metadata"] = tables.texts[user_metadata]
        if forward != ABSENT:
            entry["forward_frames"] = forward_stacks[forward]
        trace.append(entry)
    return trace


def to_torch(tables: Tables) -> dict[str, Any]:
    frames = [frame._asdict() for frame in tables.frames]
    stacks = [[frames[each] for each in tables.frames_of(stack)] for stack in range(len(tables.stack_ends))]
    return {
        "segments": _segments(tables, stacks),
        "device_traces": [_trace(entries, tables, stacks) for entries in tables.traces],
        "allocator_settings": json.loads(tables.settings_json),
        "external_annotations": [annotation._asdict() for annotation in tables.annotations],
        "gpudash_cells": dict(tables.cells),
    }


def to_pickle(tables: Tables) -> bytes:
    return pickle.dumps(to_torch(tables), _PROTOCOL)
