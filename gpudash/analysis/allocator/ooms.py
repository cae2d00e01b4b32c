"""Finds out, by replay, which allocator settings would have served the request of an OOM."""

from dataclasses import replace

from gpudash.analysis.allocator import prediction, ranking
from gpudash.analysis.breakdown import Usage
from gpudash.analysis.oom.failure import Replayed
from gpudash.analysis.snapshot.device_analysis import DeviceAnalysis
from gpudash.analysis.snapshot.tables import Action

_MOST_ENTRIES = 1_000_000  # a report should not take more than a few seconds


def _is_worth_replaying(found: DeviceAnalysis, moment: int, usage: Usage) -> bool:
    """No setting can help unless the unused memory would have been enough."""
    history, row = found.history, moment - 1
    requested, free = int(history.entries.size[row]), int(history.entries.address[row])
    return (
        history.last_moment <= _MOST_ENTRIES
        and history.entries.action[row] == Action.OOM
        and requested <= usage.unused + max(0, free)
        and bool((history.entries.action[:row] == Action.ALLOC).any())
        and not prediction.why_no_replay(history)
    )


def replays_of(found: DeviceAnalysis, moment: int, usage: Usage) -> tuple[Replayed, ...]:
    """Gives nothing where a replay cannot be trusted, so that the report then goes by its other evidence."""
    if not _is_worth_replaying(found, moment, usage) or not (found.replayer.knows_room and found.replayer.is_faithful):
        return ()
    replayer, own = found.replayer, found.replayer.options
    tried = [replace(own, expandable_segments=True)] if replayer.can_expand else []
    # Where fixed segments lie depends on all that came before, which a history that starts late does not have.
    if not len(replayer.workload.start.segments) and not own.expandable_segments:
        tried += [replace(own, max_split_size_mb=size) for size in reversed(ranking.split_sizes(replayer))]
    return tuple(
        Replayed(key, value, replayer.outcome(options).spare_at_ooms.get(moment))
        for options in tried
        for key, value in options.changes_from(own).items()
    )
