"""The changes that could make a run fit. Each is offered only on evidence, and says what it does to the budget."""

from gpudash.analysis.oom.remedies import allocator, holders, sizes, step
from gpudash.analysis.oom.remedies.remedy import Finder

FINDERS: tuple[Finder, ...] = (
    # These leave the results as they are.
    allocator.locked_cache,
    holders.earlier_errors,
    step.no_grad,
    step.unoptimized_weights,
    holders.growing_holder,
    allocator.fragmentation,
    allocator.surroundings,
    step.attention,
    holders.leftovers,
    holders.idle_holders,
    step.fused_optimizer,
    holders.idle_gradients,
    # These cost time or precision, or change the run.
    holders.dominant_holders,
    sizes.batch,
    sizes.growing_cache,
    sizes.fixed_cache,
    step.checkpointing,
    step.autocast,
    step.optimizer_state,
    step.half_precision,
    sizes.sequence_length,
    holders.other_holders,
    allocator.gaps_in_a_full_gpu,
)
"""From the least trouble to the most."""
