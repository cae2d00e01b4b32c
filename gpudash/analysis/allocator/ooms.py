"""Finds out, by replay, which allocator settings would have served the request of an OOM."""

from dataclasses import replace

from gpudash.analysis.allocator import prediction, ranking
from gpudash.analysis.allocator.replayer import Replayer
from gpudash.analysis.breakdown import Usage
from gpudash.analysis.oom.failure import Replayed
from gpudash.analysis.snapshot.device_analysis import DeviceAnalysis
from gpudash.analysis.snapshot.tables import Action
from gpudash.model.errors import UnavailableError

_MOST_ENTRIES = 1_000_000  # a report should not take more than a few seconds


def _is_worth_replaying(found: DeviceAnalysis, moment: int, usage: Usage) -> bool:
    """No setting can help unless the unused memory would have been enough."""
    history, row = found.history, moment - 1
    requested, free = int(history.entries.size[row]), int(history.entries.address[row])
    return (
        history.last_moment <= _MOST_ENTRIES
        and requested <= usage.unused + max(0, free)
        and bool((history.entries.action[:row] == Action.ALLOC).any())
        and not prediction.why_no_replay(history)
    )


def _replays(replayer: Replayer, moment: int) -> tuple[Replayed, ...]:
    own, expandable = replayer.options, replace(replayer.options, expandable_segments=True)
    if not (replayer.knows_room and replayer.is_faithful) or replayer.owes_it_to_a_fresh_start(expandable):
        return ()
    tried = [expandable] if replayer.can_expand else []
    # Where fixed segments lie depends on all that came before, which a history that starts late does not have.
    if not len(replayer.workload.start.segments) and not own.expandable_segments:
        tried += [replace(own, max_split_size_mb=size) for size in reversed(ranking.split_sizes(replayer))]
    return tuple(
        Replayed(key, value, replayer.outcome(options).spare_at_ooms.get(moment))
        for options in tried
        for key, value in options.changes_from(own).items()
    )


def replays_of(found: DeviceAnalysis, moment: int, usage: Usage) -> tuple[Replayed, ...]:
    """Gives nothing where a replay cannot be had or trusted, so that the report then goes by its other evidence."""
    try:
        return _replays(found.replayer, moment) if _is_worth_replaying(found, moment, usage) else ()
    except UnavailableError:
        return ()
