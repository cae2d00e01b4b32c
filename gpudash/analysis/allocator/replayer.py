"""Replays one GPU's history under its own conditions and under others, and says how far that can be trusted."""

import functools
import json
from dataclasses import replace

import numpy as np

from gpudash.analysis.allocator import workload
from gpudash.analysis.allocator.caching_allocator import OFFSET_BITS
from gpudash.analysis.allocator.options import AllocatorOptions, stated_in
from gpudash.analysis.allocator.replay import Replay, ReplayOutcome, Scenario
from gpudash.analysis.allocator.room import noted_in, room_in
from gpudash.analysis.allocator.segment_order import ByAddress, ByAge, SegmentOrder
from gpudash.analysis.snapshot.device_history import DeviceHistory
from gpudash.analysis.snapshot.tables import ABSENT, Action
from gpudash.model.limits import CAN_EXPAND_KEY, GpuLimits

_LEAST_FIDELITY = 0.98
_CALLS_THAT_TELL_THE_ORDER = 10_000
_KEPT_OUTCOMES = 32


class Replayer:
    """A history from `first_moment` on, with the conditions that it was recorded under.

    Attributes:
        stated: The snapshot's `allocator_settings`.
        knows_room: Whether it is known exactly how much the driver had to give.
    """

    def __init__(self, history: DeviceHistory, first_moment: int = 0) -> None:
        self.history, self.stated = history, json.loads(history.tables.settings_json)
        self.limits = noted_in(self.stated, history.device)
        self.can_expand = self.stated.get(CAN_EXPAND_KEY) is not False
        has_mapped = bool(history.extents.page.any())
        self.options = stated_in(self.stated, has_mapped=has_mapped, memory_fraction=self.limits.memory_fraction)
        room = room_in(history, self.options, self.limits)
        self.workload = workload.of_history(history, self.options, room, self.limits.allowed_bytes, first_moment)
        self.knows_room, self._room = room.is_exact, room.by_moment
        self._outcomes: dict[tuple[AllocatorOptions, int | None, bool], ReplayOutcome] = {}

    def scenario(self, options: AllocatorOptions, total_bytes: int | None = None) -> Scenario:
        """Gives the conditions under those options, on the same GPU or on one of that size."""
        gpu = GpuLimits(total_bytes=total_bytes or self.limits.total_bytes, memory_fraction=options.memory_fraction)
        scenario = Scenario(options, allowed=gpu.allowed_bytes)
        if total_bytes:
            scenario = replace(scenario, room=max(0, total_bytes - (self.limits.context_bytes or 0)))
        elif self.knows_room or self.workload.had_retries:
            scenario = replace(scenario, room=self._room)
        return replace(scenario, starts_afresh=not self._could_start_as_recorded(scenario))

    def _could_start_as_recorded(self, scenario: Scenario) -> bool:
        """Gives whether the segments at the start of the history would have been the same in this scenario."""
        sizes, options, own = self.workload.start.segments.size, scenario.options, self.options
        if not len(sizes):
            return True
        places_alike = (
            options.expandable_segments == own.expandable_segments
            and options.roundup_power2_divisions == own.roundup_power2_divisions
            and (options.max_split == own.max_split or sizes.max() < min(options.max_split, own.max_split))
        )
        return bool(places_alike and sizes.sum() <= scenario.available_at(self.workload.first_moment))

    def outcome(
        self, options: AllocatorOptions, total_bytes: int | None = None, *, afresh: bool = False
    ) -> ReplayOutcome:
        """Replays the history. With `afresh`, what was alive at its start is placed anew even if it need not be."""
        scenario = self.scenario(options, total_bytes)
        afresh = scenario.starts_afresh or (afresh and len(self.workload.start.segments) > 0)
        if (found := self._outcomes.get(key := (options, total_bytes, afresh))) is None:
            found = Replay(self.workload, replace(scenario, starts_afresh=afresh), self.order).run()
            self._outcomes = dict([*self._outcomes.items(), (key, found)][-_KEPT_OUTCOMES:])
        return found

    def owes_it_to_a_fresh_start(self, options: AllocatorOptions, total_bytes: int | None = None) -> bool:
        """Gives whether a failure would go away under the recorded options too, with the start placed anew.

        Such a start closes the gaps from before the history, so the replay then says nothing of the options.
        """
        if options == self.options or not self.scenario(options, total_bytes).starts_afresh:
            return False
        own, fresh = (self.outcome(self.options, total_bytes, afresh=afresh).first_failure for afresh in (False, True))
        return own is not None and (fresh is None or fresh.moment > own.moment)

    def _misplaced(self, order: type[SegmentOrder]) -> int:
        """Counts how often one of the model's segments would have to move, for its blocks to be where they were."""
        placed = Replay(self.workload, self.scenario(self.options), order).addresses(_CALLS_THAT_TELL_THE_ORDER)
        recorded = self.history.allocations.address[np.fromiter(placed, np.int64)].tolist()
        shifts = {(own >> OFFSET_BITS, own - real) for own, real in zip(placed.values(), recorded, strict=True)}
        return len(shifts) - len({rank for rank, _ in shifts})

    @functools.cached_property
    def order(self) -> type[SegmentOrder]:
        """The order that explains the recorded addresses best. In a tie, a newer trace means the newer order."""
        is_newer = (self.history.entries.pool != ABSENT).any()
        orders: list[type[SegmentOrder]] = [ByAge, ByAddress] if is_newer else [ByAddress, ByAge]
        return min(orders, key=self._misplaced)

    @functools.cached_property
    def fidelity(self) -> float:
        """One less the largest error in reserved memory after any request, as a share of the peak."""
        history, own = self.history, self.outcome(self.options)
        moments = 1 + np.flatnonzero(np.isin(history.entries.action, [Action.ALLOC, Action.OOM]))
        moments = moments[moments > self.workload.first_moment]
        # After a failure that the recorded run did not have, the model has nothing to show.
        modelled = np.where(moments < own.ended_at, own.reserved_at(moments), 0)
        error = np.abs(modelled - history.reserved[moments]).max(initial=0)
        return max(0.0, 1 - int(error) / max(1, int(history.reserved.max())))

    @functools.cached_property
    def is_faithful(self) -> bool:
        """Whether the model follows the recorded run closely, and fails wherever that did."""
        return self.fidelity >= _LEAST_FIDELITY and not self.outcome(self.options).spare_at_ooms
