"""The changes that could make a run fit. Each is offered only on evidence, and says what it does to the budget."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from gpudash.analysis.oom import cause as causes
from gpudash.analysis.oom.budget import Budget, doubtful_gradients, is_training
from gpudash.analysis.oom.failure import FAILED_CALL, HANDLED, STORED, Failure, HolderFacts
from gpudash.analysis.oom.growth import Accumulation
from gpudash.model.oom import Cause
from gpudash.model.settings import Value
from gpudash.model.units import format_bytes as size_of

_SHORTEST_SEQUENCE = 16
_TRAINERS_OPTIONS = {
    "evaluation_loop": "per_device_eval_batch_size",
    "_inner_training_loop": "per_device_train_batch_size",
}
_IN_TRAINERS_EVALUATION = " in evaluation_loop() of transformers"
_LEAST_HOLDER_SHARE, _DOMINANT_SHARE = 0.05, 0.4
_KEPT_UNDER_AUTOCAST = 0.7  # norms, softmax and residuals stay in float32


@dataclass(frozen=True)
class Remedy:
    """One change to a run."""

    text: str
    changes: Mapping[str, Value]
    apply: Callable[[Budget], Budget]
    setting: tuple[str, Value] | None = None
    clears_the_way: bool = False
    """Whether it removes what made this request fail, where that was no part of the run."""


@dataclass(frozen=True)
class Problem:
    """A failure with its cause and its growing holder, which is what the remedies go by."""

    failure: Failure
    cause: Cause
    growth: Accumulation | None


Finder = Callable[[Problem, Budget], Iterator[Remedy]]
"""Gives the remedies of one kind that apply. The budget has those already chosen, so that a size can suit it."""


def _unless_on(state: bool | None) -> str:
    return ", unless it is on already" if state is None else ""


def _without(size: float) -> Callable[[Budget], Budget]:
    return lambda budget: replace(budget, other=max(0, budget.other - size))


def _locked_cache(problem: Problem, _: Budget) -> Iterator[Remedy]:
    if size := problem.failure.locked_cache:
        text = "Call torch.cuda.empty_cache() before the capture begins, as `with torch.cuda.graph()` does."
        yield Remedy(
            text,
            {"empty_cache": True},
            lambda budget: replace(budget, gaps=max(0, budget.gaps - size)),
            clears_the_way=True,
        )


def _earlier_errors(problem: Problem, _: Budget) -> Iterator[Remedy]:
    for start, key, text in (
        (
            HANDLED,
            "retry_outside_except",
            "Retry after the except block, not inside it: the exception being handled keeps the first try's tensors.",
        ),
        (
            STORED,
            "release_tracebacks",
            "Call gpudash.release_tracebacks() and try again: an earlier exception's traceback was holding tensors.",
        ),
    ):
        held = (each.holder for each in problem.failure.holders if each.holder.kind == "traceback")
        if size := sum(each.size_bytes for each in held if each.name.startswith(start)):
            yield Remedy(text, {key: True}, _without(size), clears_the_way=size >= problem.failure.lacking)


def _surroundings(problem: Problem, _: Budget) -> Iterator[Remedy]:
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


def _expandable_segments(problem: Problem, _: Budget) -> Iterator[Remedy]:
    failure, situation = problem.failure, problem.failure.situation
    usable = failure.usage.unused - failure.usage.private_free - failure.locked_cache
    is_relevant = problem.cause == "fragmentation" or (usable >= failure.requested and not problem.growth)
    if is_relevant and situation.can_expand and not situation.is_expandable and 2 * usable > failure.usage.unused:
        text = "Turn on expandable segments before the run allocates. The segments that exist now stay as they are."
        setting = ("allocator.expandable_segments", True)
        yield Remedy(
            text,
            {"expandable_segments": True},
            lambda budget: replace(budget, gaps=0),
            setting,
            problem.cause == "fragmentation",
        )


def _fragmentation(problem: Problem, budget: Budget) -> Iterator[Remedy]:
    if problem.cause != "fragmentation":
        return
    usage = problem.failure.usage

    def closing(size: float) -> Callable[[Budget], Budget]:
        return lambda budget: replace(budget, gaps=max(0, budget.gaps - size))

    if usage.private_free * 2 >= usage.unused:
        text = "Private pools lend nothing out. Delete the graphs or MemPools that are done with."
        yield Remedy(text, {"delete_pools": True}, closing(usage.private_free))
        return
    yield from _expandable_segments(problem, budget)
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


def _growth(problem: Problem, _: Budget) -> Iterator[Remedy]:
    if not (growth := problem.growth) or growth.way == "tokens":
        return
    name = growth.label.quoted
    changes: dict[str, Value] = {"keep_on_cpu": True}
    if growth.label.place == _IN_TRAINERS_EVALUATION:
        text = (
            "Set eval_accumulation_steps=1 in TrainingArguments, so that the Trainer moves its predictions to the CPU."
        )
        changes = {"eval_accumulation_steps": 1}
    elif growth.way == "graphs" and problem.failure.situation.backward == "after the loop":
        text = (
            f"Call backward() inside the loop and detach what goes into {name}, or else run fewer turns or a smaller "
            "batch. One backward pass after the loop needs the graph of every turn."
        )
        changes = {"backward_in_loop": True}
    elif growth.facts and growth.facts.has_graph:
        text = f"Keep .item() or .detach().cpu() in {name}: each step's tensor there also keeps its graph."
    else:
        text = f"Move each step's result to the CPU with .cpu() before it goes into {name}, or keep less of it."
    yield Remedy(text, changes, lambda budget: replace(budget, growing=0))


def _without_graph(failure: Failure, budget: Budget) -> Budget:
    largest = budget.working / 2 if is_training(failure) else budget.working  # in training, its gradient is counted too
    working = 3 * max(largest, failure.requested if failure.situation.asks_for_scores else 0)
    return replace(budget, saved=0, scores=0, working=min(working, budget.working + budget.saved + budget.scores))


def _no_grad(problem: Problem, _: Budget) -> Iterator[Remedy]:
    situation, growth = problem.failure.situation, problem.growth
    if situation.phase != "forward" or situation.backward != "none in sight" or situation.in_force.grad_mode is False:
        return
    # What stays of a kept result is the result itself, which matters unless it is a scalar such as a loss.
    ends_growth = bool(growth and growth.way == "graphs" and growth.facts and growth.facts.is_scalars)

    def apply(budget: Budget) -> Budget:
        return replace(_without_graph(problem.failure, budget), growing=0 if ends_growth else budget.growing)

    text = "Run this under torch.no_grad(): it keeps activations for a backward pass, and none is in sight."
    yield Remedy(text, {"no_grad": True}, apply)


def _unoptimized_weights(problem: Problem, _: Budget) -> Iterator[Remedy]:
    failure, situation = problem.failure, problem.failure.situation
    if not (found := situation.model and situation.model.unoptimized) or not is_training(failure):
        return
    needs_no_graph = situation.phase == "forward" and found.is_running_model and not situation.input_requires_grad

    def apply(budget: Budget) -> Budget:
        budget = replace(
            budget,
            gradients=max(0, budget.gradients - found.size + doubtful_gradients(failure)),
            early_gradients=max(0, budget.early_gradients - found.gradient_bytes),
        )
        return _without_graph(failure, budget) if needs_no_graph else budget

    which = f"`{found.name}`" if found.name else f"{size_of(found.size)} of the weights"
    call = f"`{found.name}.requires_grad_(False)`" if found.name else "requires_grad_(False)"
    yield Remedy(
        f"No optimizer updates {which}. Unless one should, freeze {'it' if found.name else 'them'} with {call}.",
        {"freeze": True},
        apply,
    )


def _attention(problem: Problem, budget: Budget) -> Iterator[Remedy]:
    if problem.failure.situation.in_force.attention == "eager" and budget.scores:
        text = (
            "Use SDPA, which never stores the attention scores: F.scaled_dot_product_attention, or in transformers "
            'attn_implementation="sdpa".'
        )
        # The largest tensor was a matrix of scores too.
        yield Remedy(text, {"attention": "sdpa"}, lambda budget: budget.scaled(scores=0, working=0.2))


def _leftovers(problem: Problem, budget: Budget) -> Iterator[Remedy]:
    if budget.leftovers:
        held = sorted(problem.failure.holders, key=lambda each: -each.bytes_by_use.get("activations", 0))
        least = _LEAST_HOLDER_SHARE * budget.leftovers
        held = [each for each in held if each.bytes_by_use.get("activations", 0) > least and each.has_graph]
        if size := sum(each.bytes_by_use["activations"] for each in held):
            text = f"Delete {' and '.join(each.labels[0].quoted for each in held)} before the optimizer's step."

            def apply(budget: Budget) -> Budget:
                freed = min(size, budget.leftovers)
                return replace(budget, leftovers=budget.leftovers - freed, saved=max(0, budget.saved - freed))

            yield Remedy(text, {"delete_outputs": True}, apply)


def _idle_gradients(problem: Problem, budget: Budget) -> Iterator[Remedy]:
    if budget.early_gradients and problem.failure.situation.phase in ("forward", "inference"):
        text, factors = "Free the gradients before this pass with zero_grad()", {"early_gradients": 0.0}
        if is_training(problem.failure):
            text += ", unless you are accumulating them"
        else:
            factors["gradients"] = 0
        yield Remedy(f"{text}.", {"zero_grad_first": True}, lambda budget: budget.scaled(**factors))


def _fused_optimizer(problem: Problem, budget: Budget) -> Iterator[Remedy]:
    if budget.step and (model := problem.failure.situation.model):
        option, changes = ("fused=True", {"fused": True}) if model.can_fuse else ("foreach=False", {"foreach": False})
        text = f"Give the optimizer {option}, so that its step needs no copy of all the weights."
        yield Remedy(text, changes, lambda budget: budget.scaled(step=0 if model.can_fuse else 0.3))


def _halved(size: int, least: int, apply: Callable[[Budget, float], Budget], budget: Budget) -> int:
    """Gives the largest of half the size, a quarter and so on that fits, or else the least."""
    sizes = [size >> shift for shift in range(1, size.bit_length()) if size >> shift >= least]
    return next((each for each in sizes if apply(budget, each / size).fits), sizes[-1])


def _batch(problem: Problem, budget: Budget) -> Iterator[Remedy]:
    situation, trains = problem.failure.situation, is_training(problem.failure)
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


def _tokens(problem: Problem, budget: Budget) -> Iterator[Remedy]:
    if not (growth := problem.growth) or growth.way != "tokens" or not growth.steps:
        return
    size, tokens, most = growth.size, growth.steps, problem.failure.situation.most_tokens

    def apply(budget: Budget, share: float) -> Budget:
        return replace(budget.scaled(working=share), growing=0, kv_cache=size * share)

    share = next((each for each in (0.75, 0.5) if apply(budget, each).fits), 0.25)
    new = int(tokens * share)
    text = f"Generate at most {new:,} tokens, the prompt included" + (f", in place of {most:,}." if most else ".")
    yield Remedy(text, {"max_length": new}, lambda budget: apply(budget, share))


def _fixed_cache(problem: Problem, budget: Budget) -> Iterator[Remedy]:
    situation, occupants = problem.failure.situation, problem.failure.occupants
    cache, least = None if isinstance(occupants, str) else occupants.kv_cache, 2 * (situation.sequence_length or 1)
    if cache and not cache.grows and situation.most_tokens and cache.tokens >= 2 * least:
        new = _halved(cache.tokens, least, lambda budget, share: budget.scaled(kv_cache=share), budget)
        text = f"Generate at most {new:,} tokens, the prompt included. The cache is made for {cache.tokens:,} at once."
        yield Remedy(text, {"max_length": new}, lambda budget: budget.scaled(kv_cache=new / cache.tokens))


def _autocast(problem: Problem, _: Budget) -> Iterator[Remedy]:
    situation = problem.failure.situation
    model, state = situation.model, situation.in_force.autocast
    if situation.phase in ("forward", "backward") and not state and (model is None or model.is_float32):

        def apply(budget: Budget) -> Budget:
            smaller = budget.scaled(saved=_KEPT_UNDER_AUTOCAST, working=_KEPT_UNDER_AUTOCAST)
            return replace(smaller, weight_casts=budget.weights / 2)

        text = f'Run the forward pass under torch.autocast("cuda", torch.bfloat16){_unless_on(state)}.'
        yield Remedy(text, {"autocast": True}, apply)


def _checkpointing(problem: Problem, _: Budget) -> Iterator[Remedy]:
    situation = problem.failure.situation
    layers, state = situation.model and situation.model.layers, situation.in_force.checkpointing
    if not layers or state or situation.phase == "optimizer" or not is_training(problem.failure):
        return
    # Each block keeps its input, and one at a time is run again. A flat list is best cut into about √n pieces.
    by_block = 1 / max(1, layers.leaves_each - 1) + 1 / layers.length
    by_piece = 2.5 / math.sqrt(layers.length * max(1, layers.leaves_each / 2))
    where = f"`{layers.path}`" if layers.path else "the model"
    if by_block <= by_piece or layers.leaves_each > 2:
        pieces, kept, how = layers.length, by_block, f"each of the {layers.length} blocks in {where}"
    else:
        pieces, kept = round(math.sqrt(layers.length)), by_piece
        how = f"{where} in {pieces} pieces"
    factors = {"saved": min(1, kept), "scores": 1 / pieces}
    text = f"Use activation checkpointing on {how}{_unless_on(state)}. A step then takes about a third longer."
    yield Remedy(text, {"checkpointing": pieces}, lambda budget: budget.scaled(**factors))


def _sequence_length(problem: Problem, budget: Budget) -> Iterator[Remedy]:
    length = problem.failure.situation.sequence_length or 0
    if length >= 2 * _SHORTEST_SEQUENCE and problem.failure.situation.phase != "loading":

        def apply(budget: Budget, factor: float) -> Budget:
            most = problem.failure.situation.most_tokens or length  # the tokens still to be generated stay
            cache = budget.kv_cache * (1 - (1 - factor) * min(1, length / most))
            return replace(budget.with_inputs_scaled(factor).scaled(scores=factor), kv_cache=cache)

        new = _halved(length, _SHORTEST_SEQUENCE, apply, budget)
        text = f"Use shorter sequences: {new:,} in place of {length:,}."
        yield Remedy(text, {"sequence_length": new}, lambda budget: apply(budget, new / length))


def _optimizer_state(problem: Problem, budget: Budget) -> Iterator[Remedy]:
    if budget.state and (model := problem.failure.situation.model) and is_training(problem.failure):
        text = (
            f"{str(model.optimizer).partition(' ')[0]} keeps {size_of(budget.state)} of state. Use one with less: "
            "Adafactor and plain SGD keep next to none, and an 8-bit optimizer a quarter."
        )
        yield Remedy(text, {"optimizer": "Adafactor"}, lambda budget: budget.scaled(state=0.01))


def _half_precision(problem: Problem, _: Budget) -> Iterator[Remedy]:
    situation = problem.failure.situation
    if situation.model and situation.model.is_float32 and situation.phase:
        parts = ("weights", "state", "gradients", "early_gradients", "step", "kv_cache")
        factors = dict.fromkeys(parts, 0.5) | {"weight_casts": 0}
        if not situation.in_force.autocast:
            factors |= dict.fromkeys(("saved", "working", "leftovers"), 0.6)
        caveat = " Training is then less exact." if is_training(problem.failure) else ""
        text = f"Convert the weights to bfloat16 before they go to the GPU, as with dtype=torch.bfloat16.{caveat}"
        yield Remedy(text, {"dtype": "bfloat16"}, lambda budget: budget.scaled(**factors))


def _spare_bytes(problem: Problem, facts: HolderFacts) -> int:
    """Gives what a holder has that the failed step had no use for, as far as can be told."""
    holder = facts.holder
    is_growing = problem.growth is not None and problem.growth.facts is facts
    if is_growing or holder.name == FAILED_CALL or holder.kind not in ("variable", "local", "output", "cycle"):
        return 0
    return holder.size_bytes - facts.bytes_by_use.get("activations", 0) if not facts.is_of_model else 0


def _holders(problem: Problem, standing: str) -> Iterator[Remedy]:
    """A holder is "idle" if the running code never names it, and "dominant" if it has much of the GPU."""
    failure = problem.failure
    ahead = {word for each in failure.situation.positions if each.is_users for word in each.words_ahead()}
    for facts in failure.holders:
        holder, label, size = facts.holder, facts.labels[0], _spare_bytes(problem, facts)
        words = {word for each in facts.labels for word in each.words}
        # A model that is loaded again has the name of its old copy.
        is_idle = holder.kind in ("output", "cycle") or failure.situation.phase == "loading" or ahead.isdisjoint(words)
        found = "idle" if is_idle else "dominant" if size > _DOMINANT_SHARE * failure.available else "used"
        if size < _LEAST_HOLDER_SHARE * failure.available or found != standing:
            continue
        if is_idle and holder.release:
            lines = (each.removesuffix(f"  #{label.place}") for each in holder.release.splitlines())
            text = f"Free {label.quoted} if you are done with it: {' and '.join(f'`{each}`' for each in lines)}."
            yield Remedy(text, {"free": holder.name}, _without(size))
        else:
            text = f"Keep {label.quoted} on the CPU, and move to the GPU only the part that is in use."
            yield Remedy(text, {"move_to_cpu": holder.name}, _without(size))


def _gaps_in_a_full_gpu(problem: Problem, budget: Budget) -> Iterator[Remedy]:
    return iter(()) if problem.cause == "fragmentation" else _expandable_segments(problem, budget)


FINDERS: tuple[Finder, ...] = (
    # These leave the results as they are.
    _locked_cache,
    _earlier_errors,
    _no_grad,
    _unoptimized_weights,
    _growth,
    _fragmentation,
    _surroundings,
    _attention,
    _leftovers,
    lambda problem, _: _holders(problem, "idle"),
    _fused_optimizer,
    _idle_gradients,
    # These cost time or precision, or change the run.
    lambda problem, _: _holders(problem, "dominant"),
    _batch,
    _tokens,
    _fixed_cache,
    _checkpointing,
    _autocast,
    _optimizer_state,
    _half_precision,
    _sequence_length,
    lambda problem, _: _holders(problem, "used"),
    _gaps_in_a_full_gpu,
)
"""From the least trouble to the most."""
