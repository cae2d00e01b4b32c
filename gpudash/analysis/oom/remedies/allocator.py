"""Remedies that give the allocator more room: its cache, its segments, its limit and its neighbours."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

from gpudash.analysis.oom import cause as causes
from gpudash.analysis.oom.budget import Budget
from gpudash.analysis.oom.remedies.remedy import Problem, Remedy

_EXPAND = "Turn on expandable segments before the run allocates. The segments that exist now stay as they are."
_KEEP_WHOLE = "Before the run allocates, have the allocator keep blocks of {} MiB or more whole."


def locked_cache(problem: Problem, _: Budget) -> Iterator[Remedy]:
    if size := problem.failure.locked_cache:
        text = "Call torch.cuda.empty_cache() before the capture begins, as `with torch.cuda.graph()` does."
        yield Remedy(
            text,
            {"empty_cache": True},
            lambda budget: replace(budget, gaps=max(0, budget.gaps - size)),
            clears_the_way=True,
        )


def surroundings(problem: Problem, _: Budget) -> Iterator[Remedy]:
    failure = problem.failure
    whole, limit = failure.usage.reserved + failure.free, failure.limit or math.inf
    if problem.cause == "memory_fraction" or limit < whole:
        # A snapshot does not say what the fraction was, only that the GPU had room.
        lifted = {"available": whole} if failure.limit else {"available": whole + failure.free}
        text, setting = "Lift the memory fraction, if the GPU is yours.", ("allocator.memory_fraction", 1.0)
        yield Remedy(
            text,
            {"memory_fraction": 1.0},
            lambda budget: replace(budget, **lifted),
            setting,
            problem.cause == "memory_fraction",
        )
    if (others := causes.held_by_others(failure)) and limit > whole:
        text = "End the other processes, such as idle notebooks, or use another GPU. `gpudash status` lists them."
        yield Remedy(
            text,
            {"end_others": True},
            lambda budget: replace(budget, available=min(limit, whole + others)),
            clears_the_way=problem.cause == "other_processes",
        )


def _without_gaps(budget: Budget) -> Budget:
    return replace(budget, gaps=0)


def _shown_by_replay(problem: Problem) -> Iterator[Remedy]:
    """Gives the first setting under which a replay of the history served the request."""
    for key, value, spare in problem.failure.replays:
        name = key.removeprefix("allocator.")
        if spare is not None:
            text = _EXPAND if name == "expandable_segments" else _KEEP_WHOLE.format(value)
            yield Remedy(text, {name: value}, _without_gaps, (key, value), problem.cause == "fragmentation", spare)
            return


def _allocator_settings(problem: Problem, _: Budget) -> Iterator[Remedy]:
    failure, situation = problem.failure, problem.failure.situation
    if problem.growth and problem.cause != "fragmentation":
        return
    if failure.replays:
        yield from _shown_by_replay(problem)
        return
    usable = failure.usage.unused - failure.usage.private_free - failure.locked_cache
    is_relevant = problem.cause == "fragmentation" or usable >= failure.requested
    if is_relevant and situation.can_expand and not situation.is_expandable and 2 * usable > failure.usage.unused:
        setting = ("allocator.expandable_segments", True)
        yield Remedy(_EXPAND, {"expandable_segments": True}, _without_gaps, setting, problem.cause == "fragmentation")


def fragmentation(problem: Problem, budget: Budget) -> Iterator[Remedy]:
    if problem.cause != "fragmentation":
        return
    usage = problem.failure.usage

    def closing(size: float) -> Callable[[Budget], Budget]:
        return lambda budget: replace(budget, gaps=max(0, budget.gaps - size))

    if usage.private_free * 2 >= usage.unused:
        text = "Private pools lend nothing out. Delete the graphs or MemPools that are done with."
        yield Remedy(text, {"delete_pools": True}, closing(usage.private_free))
        return
    yield from _allocator_settings(problem, budget)
    # Inside a step, the blocks in the way are the model's own, and cannot be moved.
    if usage.pins and problem.failure.situation.phase is None:
        text = "Delete what keeps the segment, or move it to the CPU, call torch.cuda.empty_cache() and move it back."
        stranded = {(pin.segment_bytes, pin.free_bytes) for pin in usage.pins}
        yield Remedy(text, {"move_pins": True}, closing(sum(free for _, free in stranded)))
    if (usage.largest_free or 0) >= problem.failure.requested:
        text = "A stream reuses only its own cache. Make large tensors on one stream."
        yield Remedy(text, {"one_stream": True}, closing(usage.largest_free or 0))
    text = "Allocate long-lived tensors first, and keep sizes alike from step to step."
    yield Remedy(text, {"long_lived_first": True}, closing(usage.unused))


def gaps_in_a_full_gpu(problem: Problem, budget: Budget) -> Iterator[Remedy]:
    return iter(()) if problem.cause == "fragmentation" else _allocator_settings(problem, budget)
