"""Remedies that make the input smaller: the batch, the sequence, or the text that is generated."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

from gpudash.analysis.oom.budget import Budget, updates_weights
from gpudash.analysis.oom.remedies.remedy import Problem, Remedy
from gpudash.model.settings import Value

_SHORTEST_SEQUENCE = 16
_TRAINERS_OPTIONS = {
    "evaluation_loop": "per_device_eval_batch_size",
    "_inner_training_loop": "per_device_train_batch_size",
}


def _halved(size: int, least: int, apply: Callable[[Budget, float], Budget], budget: Budget) -> int:
    """Gives the largest of half the size, a quarter and so on that fits, or else the least."""
    sizes = [size >> shift for shift in range(1, size.bit_length()) if size >> shift >= least]
    return next((each for each in sizes if apply(budget, each / size).fits), sizes[-1])


def batch(problem: Problem, budget: Budget) -> Iterator[Remedy]:
    situation, trains = problem.failure.situation, updates_weights(problem.failure)
    size = situation.batch_size // situation.beams if situation.batch_size else 8
    if situation.phase in (None, "loading") or size <= 1:
        return

    def apply(budget: Budget, factor: float) -> Budget:
        return replace(budget.with_inputs_scaled(factor), early_gradients=budget.gradients)

    # Accumulating keeps the gradients through each pass, which there may be no room for.
    can_accumulate = trains and apply(budget, 1 / size).fits
    change = apply if can_accumulate else Budget.with_inputs_scaled
    new = _halved(size, 1, change, budget)
    text = (
        f"Use a smaller batch: {new:,} in place of {size:,}"
        if situation.batch_size
        else f"Use a smaller batch: 1/{size // new} of its size"
    )
    changes: dict[str, Value] = {"batch_size": new} if situation.batch_size else {"batch_share": new / size}
    in_libraries = (each.code.co_name for each in situation.positions if not each.is_users)
    if option := next(filter(None, map(_TRAINERS_OPTIONS.get, in_libraries)), None):
        text += f" ({option})"
    if situation.beams > 1:
        text += ", or as many times fewer beams"
    if can_accumulate:
        changes["accumulation_steps"] = steps = math.ceil(size / new)
        text += f", and accumulate gradients over {'twice' if steps == 2 else f'{steps:,} times'} as many batches"
    yield Remedy(f"{text}.", changes, lambda budget: change(budget, new / size))


def growing_cache(problem: Problem, budget: Budget) -> Iterator[Remedy]:
    if not (growth := problem.growth) or growth.way != "tokens" or not growth.steps:
        return
    size, tokens, most = growth.size, growth.steps, problem.failure.situation.most_tokens

    def apply(budget: Budget, share: float) -> Budget:
        return replace(budget.scaled(working=share), growing=0, kv_cache=size * share)

    share = next((each for each in (0.75, 0.5) if apply(budget, each).fits), 0.25)
    new = int(tokens * share)
    text = f"Generate at most {new:,} tokens, the prompt included" + (f", in place of {most:,}." if most else ".")
    yield Remedy(text, {"max_length": new}, lambda budget: apply(budget, share))


def fixed_cache(problem: Problem, budget: Budget) -> Iterator[Remedy]:
    situation, occupants = problem.failure.situation, problem.failure.occupants
    cache, least = None if isinstance(occupants, str) else occupants.kv_cache, 2 * (situation.sequence_length or 1)
    if cache and not cache.grows and situation.most_tokens and cache.tokens >= 2 * least:
        new = _halved(cache.tokens, least, lambda budget, share: budget.scaled(kv_cache=share), budget)
        text = f"Generate at most {new:,} tokens, the prompt included. The cache is made for {cache.tokens:,} at once."
        yield Remedy(text, {"max_length": new}, lambda budget: budget.scaled(kv_cache=new / cache.tokens))


def sequence_length(problem: Problem, budget: Budget) -> Iterator[Remedy]:
    length = problem.failure.situation.sequence_length or 0
    if length >= 2 * _SHORTEST_SEQUENCE and problem.failure.situation.phase != "loading":

        def apply(budget: Budget, factor: float) -> Budget:
            most = problem.failure.situation.most_tokens or length  # the tokens still to be generated stay
            cache = budget.kv_cache * (1 - (1 - factor) * min(1, length / most))
            return replace(budget.with_inputs_scaled(factor).scaled(scores=factor), kv_cache=cache)

        new = _halved(length, _SHORTEST_SEQUENCE, apply, budget)
        text = f"Use shorter sequences: {new:,} in place of {length:,}."
        yield Remedy(text, {"sequence_length": new}, lambda budget: apply(budget, new / length))
