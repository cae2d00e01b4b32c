"""Remedies that change how a step is computed."""

import math
from collections.abc import Iterator
from dataclasses import replace

from gpudash.analysis.oom.budget import Budget, doubtful_gradients, is_training
from gpudash.analysis.oom.failure import Failure, Layers
from gpudash.analysis.oom.remedies.remedy import Problem, Remedy, listed
from gpudash.model.units import format_bytes as size_of

_KEPT_UNDER_AUTOCAST = 0.7  # norms, softmax and residuals stay in float32


def _unless_on(state: bool | None) -> str:
    return ", unless it is on already" if state is None else ""


def _without_graph(failure: Failure, budget: Budget) -> Budget:
    largest = budget.working / 2 if is_training(failure) else budget.working  # in training, its gradient is counted too
    working = 3 * max(largest, failure.requested if failure.situation.asks_for_scores else 0)
    return replace(
        budget.scaled(saved=0, unforeseen=0, scores=0),
        working=min(working, budget.working + budget.saved + budget.scores),
    )


def no_grad(problem: Problem, _: Budget) -> Iterator[Remedy]:
    situation, growth = problem.failure.situation, problem.growth
    if situation.phase != "forward" or situation.backward != "none in sight" or situation.in_force.grad_mode is False:
        return
    # What stays of a kept result is the result itself, which matters unless it is as small as a loss.
    ends_growth = bool(growth and growth.way == "graphs" and growth.facts and growth.facts.is_tiny)

    def apply(budget: Budget) -> Budget:
        return replace(_without_graph(problem.failure, budget), growing=0 if ends_growth else budget.growing)

    text = "Run this under torch.no_grad(): it keeps activations for a backward pass, and none is in sight."
    yield Remedy(text, {"no_grad": True}, apply)


def unoptimized_weights(problem: Problem, _: Budget) -> Iterator[Remedy]:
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


def attention(problem: Problem, budget: Budget) -> Iterator[Remedy]:
    if problem.failure.situation.in_force.attention == "eager" and budget.scores:
        text = (
            "Use SDPA, which never stores the attention scores: F.scaled_dot_product_attention, or in transformers "
            'attn_implementation="sdpa".'
        )
        # The largest tensor was a matrix of scores too.
        yield Remedy(text, {"attention": "sdpa"}, lambda budget: budget.scaled(scores=0, working=0.2))


def fused_optimizer(problem: Problem, budget: Budget) -> Iterator[Remedy]:
    if budget.step and (model := problem.failure.situation.model):
        option, changes = ("fused=True", {"fused": True}) if model.can_fuse else ("foreach=False", {"foreach": False})
        text = f"Give the optimizer {option}, so that its step needs no copy of all the weights."
        yield Remedy(text, changes, lambda budget: budget.scaled(step=0 if model.can_fuse else 0.3))


def autocast(problem: Problem, _: Budget) -> Iterator[Remedy]:
    situation = problem.failure.situation
    model, state = situation.model, situation.in_force.autocast
    if situation.phase in ("forward", "backward") and not state and (model is None or model.is_float32):

        def apply(budget: Budget) -> Budget:
            smaller = budget.scaled(saved=_KEPT_UNDER_AUTOCAST, working=_KEPT_UNDER_AUTOCAST)
            return replace(smaller, weight_casts=budget.weights / 2)

        text = f'Run the forward pass under torch.autocast("cuda", torch.bfloat16){_unless_on(state)}.'
        yield Remedy(text, {"autocast": True}, apply)


def _where(layers: Layers, model_name: str | None) -> str:
    if not layers.paths[0]:  # the model is itself the list
        return f"`{model_name}`" if model_name else "the model"
    paths = listed([f"`{each}`" for each in layers.paths])
    return f"{paths} of `{model_name}`" if model_name else paths


def checkpointing(problem: Problem, _: Budget) -> Iterator[Remedy]:
    situation = problem.failure.situation
    layers, state = situation.model and situation.model.layers, situation.in_force.checkpointing
    if not layers or state or situation.phase == "optimizer" or not is_training(problem.failure):
        return
    where = _where(layers, situation.model_name)
    # Each block keeps its input, and one at a time is run again. A flat list is best cut into about √n pieces.
    if layers.leaves_each > 2:
        pieces, how = layers.length, f"each of the {layers.length} blocks in {where}"
        kept = layers.share * layers.input_share + layers.largest_share
    else:
        pieces = round(math.sqrt(layers.length))
        how, kept = f"{where} in {pieces} pieces", pieces * layers.largest_share + 1.5 * layers.share / pieces
    factors = {"saved": min(1, 1 - layers.share + kept), "scores": 1 / pieces}
    text = f"Use activation checkpointing on {how}{_unless_on(state)}. A step then takes about a third longer."
    yield Remedy(text, {"checkpointing": pieces}, lambda budget: budget.scaled(**factors))


def optimizer_state(problem: Problem, budget: Budget) -> Iterator[Remedy]:
    if budget.state and (model := problem.failure.situation.model) and is_training(problem.failure):
        text = (
            f"{str(model.optimizer).partition(' ')[0]} keeps {size_of(budget.state)} of state. Use one with less: "
            "Adafactor and plain SGD keep next to none, and an 8-bit optimizer a quarter."
        )

        def apply(budget: Budget) -> Budget:
            return replace(budget.scaled(state=0.01), step=model.largest_bytes)  # Adafactor copies one weight at a time

        yield Remedy(text, {"optimizer": "Adafactor"}, apply)


def half_precision(problem: Problem, _: Budget) -> Iterator[Remedy]:
    situation = problem.failure.situation
    if situation.model and situation.model.is_float32 and situation.phase:
        parts = ("weights", "state", "gradients", "early_gradients", "step", "kv_cache")
        factors = dict.fromkeys(parts, 0.5) | {"weight_casts": 0}
        if not situation.in_force.autocast:
            factors |= dict.fromkeys(("saved", "working", "leftovers"), 0.6)
        caveat = " Training is then less exact." if is_training(problem.failure) else ""
        if caveat and situation.in_force.autocast:
            caveat = f" Remove any GradScaler, which refuses bfloat16.{caveat}"
        text = f"Convert the weights to bfloat16 before they go to the GPU, as with dtype=torch.bfloat16.{caveat}"
        yield Remedy(text, {"dtype": "bfloat16"}, lambda budget: budget.scaled(**factors))
