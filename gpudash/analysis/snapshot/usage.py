"""What a snapshot adds to a breakdown and to the explanation of an OOM."""

import json
from collections import Counter

import numpy as np

from gpudash.analysis.allocator.ooms import replays_of
from gpudash.analysis.breakdown import DriverFigures, Usage
from gpudash.analysis.code_owners import owner_of
from gpudash.analysis.oom import phases, report
from gpudash.analysis.oom.failure import Failure, Occupants, Situation
from gpudash.analysis.snapshot import sites
from gpudash.analysis.snapshot.categories import Use
from gpudash.analysis.snapshot.device_analysis import DeviceAnalysis
from gpudash.analysis.snapshot.device_history import MICROSECONDS
from gpudash.analysis.snapshot.layout import DEFAULT_POOL, Layout
from gpudash.analysis.snapshot.tables import ABSENT, NO_STACK, Action
from gpudash.model.memory_usage import Pin
from gpudash.model.oom import OomDiagnosis
from gpudash.model.result import Results

_MOST_PINS, _MOST_PINS_PER_SEGMENT = 5, 3
_MOST_OOMS = 20
_LEAST_NOTABLE_SHARE = 0.1
_USES = {
    "parameters": Use.PARAMETERS,
    "gradients": Use.GRADIENTS,
    "state": Use.OPTIMIZER_STATE,
    "activations": Use.ACTIVATIONS,
}
_NOT_IN_FILE = "a snapshot does not have it"


def _pins(found: DeviceAnalysis, layout: Layout) -> tuple[Pin, ...]:
    """The largest live blocks of the segments that strand most."""
    stranded, tiles, pins = layout.stranded * (layout.segments.pool == DEFAULT_POOL), layout.tiles, []
    for segment in np.argsort(-stranded, kind="stable")[:_MOST_PINS].tolist():
        is_notable = stranded[segment] > _LEAST_NOTABLE_SHARE * stranded.max()
        live = tiles[(tiles.segment == segment) & (tiles.allocation != ABSENT) & is_notable]
        for row in np.argsort(-live.size, kind="stable")[:_MOST_PINS_PER_SEGMENT].tolist():
            stack = int(found.history.allocations.stack[live.allocation[row]])
            pin = Pin(
                address=int(live.address[row]),
                size_bytes=int(live.size[row]),
                segment_bytes=int(layout.segments.size[segment]),
                free_bytes=int(stranded[segment]),
                site=None if stack == NO_STACK else found.label(stack),
            )
            pins.append(pin)
    return tuple(pins[:_MOST_PINS])


def usage_at(found: DeviceAnalysis, moment: int) -> Usage:
    layout, allocations = found.layout(moment), found.history.allocations
    segments, is_default = layout.segments, layout.segments.pool == DEFAULT_POOL
    live = layout.tiles[(layout.tiles.allocation != ABSENT) & is_default[layout.tiles.segment]]
    live = live[allocations.released[live.allocation] > moment]
    allocated, releasable, private = (
        int(live.size.sum()),
        int(layout.releasable.sum()),
        int(segments.size[~is_default].sum()),
    )
    reserved, cached = int(segments.size.sum()), Counter[int]()
    for stream, size in zip(segments.stream.tolist(), layout.releasable.tolist(), strict=True):
        cached[stream] += size
    return Usage(
        reserved=reserved,
        allocated=allocated,
        requested=int(np.minimum(allocations.size[live.allocation], live.size).sum()),
        cache_parts=(releasable, reserved - private - allocated - releasable, private),
        private_free=int(layout.free[~is_default].sum()),
        largest_free=int(layout.largest_free.max(initial=0)),
        cached_by_stream=+cached,
        pins=_pins(found, layout),
    )


def _occupants(found: DeviceAnalysis, moment: int) -> Occupants | str:
    alive = found.history.allocations.alive_at(moment)
    sizes = np.bincount(found.history.uses[alive], found.history.allocations.size[alive], len(Use)).astype(int).tolist()
    if 2 * sizes[Use.UNKNOWN] >= sum(sizes):
        return "most of it was allocated while no history was being recorded"
    uses = {name: sizes[use] for name, use in _USES.items()}
    return Occupants(
        bytes_by_use=uses | {"other": sum(sizes) - sum(uses.values())},
        note="What filled it is inferred from stacks and lifetimes.",
    )


def _failure(found: DeviceAnalysis, row: int) -> Failure:
    entries, tables = found.history.entries, found.history.tables
    free, stack, time_us = int(entries.address[row]), int(entries.stack[row]), int(entries.time_us[row])
    is_expandable = json.loads(tables.settings_json).get("expandable_segments") or tables.segments.is_expandable.any()
    inner = sites.library_frame(frames := found.stack(stack))
    usage = usage_at(found, row + 1)
    return Failure(
        time=time_us / MICROSECONDS if time_us > 0 else None,
        device=found.history.device,
        requested=int(entries.size[row]),
        usage=usage,
        driver=DriverFigures(_NOT_IN_FILE, _NOT_IN_FILE if free == ABSENT else free, _NOT_IN_FILE, _NOT_IN_FILE),
        limit=None,
        situation=Situation(phase=phases.of_stack(frames), is_expandable=bool(is_expandable)),
        occupants=_occupants(found, row + 1),
        library_line=inner and sites.label_of(inner, {}),
        line=sites.label_of(min(frames, key=owner_of), found.sites.file_names) if frames else None,
        stack=frames,
        replays=replays_of(found, row + 1, usage),
    )


def explained_ooms(found: DeviceAnalysis) -> dict[int, OomDiagnosis]:
    """The last few, by moment."""
    rows = np.flatnonzero(found.history.entries.action == Action.OOM)[-_MOST_OOMS:]
    return {row + 1: report.explain(_failure(found, row)) for row in rows.tolist()}


def ooms(found: DeviceAnalysis) -> Results[OomDiagnosis]:
    reports, count = explained_ooms(found), int((found.history.recorded.action == Action.OOM).sum())
    if not reports:
        return Results(
            note=f"They cannot be explained: {found.history.why_no_history}." if count else "There was no OOM."
        )
    return Results(reports.values(), f"The last {len(reports)} of {count:,}." if count > len(reports) else None)
