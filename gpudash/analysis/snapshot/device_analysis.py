"""The results that a snapshot gives, for one device at one moment."""

import functools
from collections import Counter
from typing import Any

import numpy as np

from gpudash.analysis.allocator.replayer import Replayer
from gpudash.analysis.packing import Ints, Mask
from gpudash.analysis.snapshot import categories, leaks
from gpudash.analysis.snapshot.device_history import MICROSECONDS, DeviceHistory
from gpudash.analysis.snapshot.layout import Layout, layout_at, pool_name
from gpudash.analysis.snapshot.sites import Site, Sites, model_calls
from gpudash.analysis.snapshot.tables import ABSENT, NO_STACK, Action
from gpudash.model.result import Results
from gpudash.model.snapshot import (
    Allocation,
    Block,
    CallSite,
    Category,
    Event,
    Frame,
    LeakSuspect,
    Pool,
    SnapshotSummary,
)

NO_STACKS = "No allocation here has a stack. Only those made while history is being recorded have one."
DERIVED = "Replayed from the trace, which has requested sizes: a block since freed may have been up to 1 MiB larger."
INFERRED = "Inferred from stacks and lifetimes."
_OF_HISTORY = ("peak_requested_bytes", "peak_reserved_bytes", "peak_at", "end_at", "timeline_unit", "start_time")

Held = dict[Site, tuple[int, int]]
"""Bytes and allocations."""


def _share(part: int, whole: int) -> float:
    return part / whole if whole else 0.0


def site_fields(site: Site) -> dict[str, Any]:
    name, filename, line = site.frame or (None, None, None)
    return {"site": site.label, "filename": filename, "line": line, "function": name}


def _figures(layout: Layout, rows: Ints) -> dict[str, Any]:
    reserved = int(layout.segments.size[rows].sum())
    return {
        "segments": len(rows),
        "reserved_bytes": reserved,
        "free_bytes": int(layout.free[rows].sum()),
        "pending_free_bytes": int(layout.pending_free[rows].sum()),
        "largest_free_block_bytes": int(layout.largest_free[rows].max(initial=0)),
        "releasable_bytes": int(layout.releasable[rows].sum()),
        "idle_private_bytes": int(layout.idle_private[rows].sum()),
        "fragmentation_share": _share(int(layout.stranded[rows].sum()), reserved),
    }


class DeviceAnalysis:
    """Works out one device's results, such as its blocks and call sites, at any moment."""

    def __init__(self, history: DeviceHistory, sites: Sites) -> None:
        self.history, self.sites = history, sites
        self._stacks: dict[int, tuple[Frame, ...]] = {}

    @functools.cached_property
    def replayer(self) -> Replayer:
        return Replayer(self.history)

    def layout(self, moment: int) -> Layout:
        return layout_at(self.history.allocations, self.history.extents, moment)

    def stack(self, stack: int) -> tuple[Frame, ...]:
        if stack not in self._stacks:
            self._stacks[stack] = tuple(
                self.history.tables.frames[each] for each in self.history.tables.frames_of(stack)
            )
        return self._stacks[stack]

    def label(self, stack: int) -> str:
        return self.sites.all[int(self.sites.of_stack[stack])].label

    def summary(self) -> SnapshotSummary:
        history, end = self.history, self.history.last_moment
        layout, held = self.layout(end), history.allocations[history.allocations.alive_at(end)]
        of_history: dict[str, Any] = dict.fromkeys(_OF_HISTORY)
        missing = dict.fromkeys(_OF_HISTORY, history.why_no_history) if history.why_no_history else {}
        if not history.why_no_history:
            of_history = {
                "peak_requested_bytes": int(history.requested.max()),
                "peak_reserved_bytes": int(history.reserved.max()),
                "peak_at": history.place_of(history.peak_moment),
                "end_at": history.place_of(end),
                "timeline_unit": "entries" if history.start_us is None else "seconds",
                "start_time": history.start_us and history.start_us / MICROSECONDS,
            }
            missing = {} if history.start_us else {"start_time": "the entries have no times that differ"}
        return SnapshotSummary(
            device=history.device,
            allocated_bytes=int(held.block_size[held.released > end].sum()),
            requested_bytes=int(held.size.sum()),
            entries=len(history.recorded),
            ooms=int((history.recorded.action == Action.OOM).sum()),
            **_figures(layout, np.arange(len(layout.segments))),
            **of_history,
            missing=missing,
        )

    def _pool_fields(self, layout: Layout) -> list[dict[str, Any]]:
        """Gives the stream, the pool and the size class of each segment."""
        segments, pools = layout.segments, self.history.tables.pools
        keys = zip(segments.stream.tolist(), segments.pool.tolist(), segments.is_small.tolist(), strict=True)
        return [
            {"stream_handle": stream, "pool": pool_name(pools[pool]), "size_class": "small" if is_small else "large"}
            for stream, pool, is_small in keys
        ]

    def pools(self, moment: int) -> Results[Pool]:
        layout = self.layout(moment)
        segments, fields = layout.segments, self._pool_fields(layout)
        rows: dict[tuple[Any, ...], list[int]] = {}
        for row in np.lexsort((segments.is_small, segments.pool, segments.stream)).tolist():
            rows.setdefault(tuple(fields[row].values()), []).append(row)
        found = (Pool(**fields[each[0]], **_figures(layout, np.array(each))) for each in rows.values())
        return Results(found, self._layout_note(layout, moment))

    def _layout_note(self, layout: Layout, moment: int) -> str | None:
        if not len(layout.segments):
            return "The allocator holds no segment."
        return DERIVED if moment < self.history.last_moment else None

    def blocks(self, moment: int) -> Results[Block]:
        layout, allocations = self.layout(moment), self.history.allocations
        fields, found = self._pool_fields(layout), []
        for segment, address, size, row in zip(*(each.tolist() for each in vars(layout.tiles).values()), strict=True):
            content: dict[str, Any] = {"requested_bytes": 0, "state": "free", "site": None}
            if row != ABSENT:
                content["requested_bytes"] = int(allocations.size[row])
                content["state"] = "allocated" if allocations.released[row] > moment else "pending free"
                content["site"] = self.label(int(allocations.stack[row]))
            start = int(layout.segments.address[segment])
            found.append(Block(**fields[segment], segment_address=start, address=address, size_bytes=size, **content))
        return Results(found, self._layout_note(layout, moment))

    def alive(self, first: int, last: int, search: str) -> Mask:
        """Marks the allocations that match the search and are alive at any moment from `first` to `last`."""
        allocations = self.history.allocations
        alive = (allocations.born <= last) & (first < allocations.died)
        return alive & self.sites.stacks_with(search)[allocations.stack] if search else alive

    def _why_bare(self, chosen: Mask) -> str | None:
        if not chosen.any():
            return "No such allocation was alive then."
        return None if (self.history.allocations.stack[chosen] != NO_STACK).any() else NO_STACKS

    def allocations(self, chosen: Mask) -> Results[Allocation]:
        history, rows = self.history, np.flatnonzero(chosen)
        rows = rows[np.argsort(-history.allocations.size[rows], kind="stable")]
        some = history.allocations[rows]
        columns = (some.address, some.size, some.stream, some.born, some.died, some.stack, history.uses[rows])
        found = (
            Allocation(
                address=address,
                requested_bytes=size,
                stream_handle=stream,
                made_at=history.place_of(born) if born else None,
                freed_at=history.place_of(died) if died <= history.last_moment else None,
                category=categories.NAMES[use],
                site=self.label(stack),
                stack=self.stack(stack),
            )
            for address, size, stream, born, died, stack, use in zip(*(each.tolist() for each in columns), strict=True)
        )
        return Results(found, self._why_bare(chosen))

    def _totals(self, keys: Ints, chosen: Mask) -> dict[int, tuple[int, int]]:
        sizes, counts = np.bincount(keys[chosen], self.history.allocations.size[chosen]), np.bincount(keys[chosen])
        return {key: (int(sizes[key]), int(counts[key])) for key in np.flatnonzero(counts).tolist()}

    def held(self, chosen: Mask) -> Held:
        totals = self._totals(self.sites.of_stack[self.history.allocations.stack], chosen)
        return {self.sites.all[site]: total for site, total in totals.items()}

    def call_sites(self, chosen: Mask) -> Results[CallSite]:
        whole = int(self.history.allocations.size[chosen].sum())
        found = (
            CallSite(**site_fields(site), requested_bytes=size, allocations=count, share=_share(size, whole))
            for site, (size, count) in self.held(chosen).items()
        )
        return Results(sorted(found, key=lambda row: -row.requested_bytes), self._why_bare(chosen))

    def categories(self, chosen: Mask) -> Results[Category]:
        whole = int(self.history.allocations.size[chosen].sum())
        found = (
            Category(category=categories.NAMES[use], requested_bytes=size, share=_share(size, whole))
            for use, (size, _) in self._totals(self.history.uses, chosen).items()
        )
        return Results(found, self._why_bare(chosen) or INFERRED)

    def flame(self, chosen: Mask) -> Counter[tuple[str, ...]]:
        """Bytes by path, each counted in its ancestors too."""
        found: Counter[tuple[str, ...]] = Counter()
        for stack, (size, _) in self._totals(self.history.allocations.stack, chosen).items():
            path = self.sites.path(stack)
            for depth in range(len(path)):
                found[tuple(path[: depth + 1])] += size
        return found

    def events(self) -> Results[Event]:
        scale = self.history.ticks_per_unit
        found = (
            Event(kind=kind, at=start / scale, end_at=end / scale, text=text, stack=self.stack(stack))  # type: ignore[arg-type]
            for kind, start, end, text, stack, _ in self.history.events
        )
        return Results(found, None if self.history.events else "The history has no OOM and no annotation.")

    def _loops(self) -> list[leaks.Steps]:
        """The marked steps, and any loop after the last of them, such as validation."""
        history = self.history
        marked = [each for each in history.events if leaks.is_step(each.text)]
        ends = np.searchsorted(history.ticks, [each.end for each in marked], "right") - 1
        # The other uses beat once for each parameter.
        can_beat = np.isin(history.uses, [categories.Use.OTHER, categories.Use.ACTIVATIONS])
        annotated = leaks.annotated_steps([each.text for each in marked], ends)
        # With gradient accumulation, a few marked steps can have many passes.
        starts = dict.fromkeys([int(ends.max(initial=0))] + [0] * (annotated is None))
        calls = model_calls(history.tables)
        repeated = (
            leaks.repeated_steps(history.allocations[can_beat], calls, first, history.last_moment) for first in starts
        )
        return list(filter(None, [annotated, next(filter(None, repeated), None)]))

    def leak_suspects(self) -> Results[LeakSuspect]:
        history = self.history
        if history.why_no_history:
            return Results(note=f"Leaks cannot be told: {history.why_no_history}.")
        if not (loops := self._loops()):
            return Results(note=f"Leaks cannot be told: that takes at least {leaks.FEWEST_STEPS + 1} steps of history.")
        candidates = history.allocations[history.uses != categories.Use.PARAMETERS]  # building a model is no leak
        found = [
            LeakSuspect(**site_fields(self.sites.all[site]), growth_bytes=size, per_step_bytes=per_step, steps=count)
            for site, size, per_step, count in leaks.rises(candidates, self.sites.of_stack[candidates.stack], loops)
        ]
        over = ", and then ".join(f"{len(steps.edges) - 1:,} steps, {steps.basis}" for steps in loops)
        return Results(found, f"Over {over}." if found else f"No call site keeps growing over {over}.")
