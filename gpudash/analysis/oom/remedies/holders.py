"""Remedies that let go of memory that something holds."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace

from gpudash.analysis.oom.budget import Budget, is_training
from gpudash.analysis.oom.failure import HANDLED, STORED, HolderFacts
from gpudash.analysis.oom.remedies.remedy import Problem, Remedy, listed
from gpudash.model.settings import Value

_IN_TRAINERS_EVALUATION = " in evaluation_loop() of transformers"
_LEAST_HOLDER_SHARE, _DOMINANT_SHARE = 0.05, 0.4


def _without(size: float) -> Callable[[Budget], Budget]:
    return lambda budget: replace(budget, other=max(0, budget.other - size))


def earlier_errors(problem: Problem, _: Budget) -> Iterator[Remedy]:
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


def growing_holder(problem: Problem, _: Budget) -> Iterator[Remedy]:
    if not (growth := problem.growth) or growth.way == "tokens":
        return
    name, others = growth.label.quoted, [each.label.quoted for each in growth.beside]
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
    elif growth.way == "graphs" and problem.failure.situation.retains_graph:
        text = (
            "Detach the state that goes on to the next step, as with `h = h.detach()`, and leave out "
            "retain_graph=True. Each step's graph now keeps all those before it."
        )
        changes = {"detach_state": True}
    elif growth.facts and growth.facts.bytes_by_use.keys() & {"parameters", "state"} and not growth.facts.is_of_model:
        text = (
            f"{name} keeps whole models. Move each to the CPU with .cpu() before it goes there, and keep no optimizer."
        )
    elif growth.facts and growth.facts.has_graph:
        text = f"Keep .item() or .detach().cpu() in {name}: each step's tensor there also keeps its graph."
    else:
        text = f"Move each step's result to the CPU with .cpu() before it goes into {name}, or keep less of it."
    if others and "keep_on_cpu" in changes:
        text += f" Do the same for {listed(others)}."
    without_others = _without(sum(each.size for each in growth.beside))
    yield Remedy(text, changes, lambda budget: replace(without_others(budget), growing=0))


def leftovers(problem: Problem, budget: Budget) -> Iterator[Remedy]:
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


def idle_gradients(problem: Problem, budget: Budget) -> Iterator[Remedy]:
    if budget.early_gradients and problem.failure.situation.phase in ("forward", "inference"):
        text, factors = "Free the gradients before this pass with zero_grad()", {"early_gradients": 0.0}
        if is_training(problem.failure):
            text += ", unless you are accumulating them"
        else:
            factors["gradients"] = 0
        yield Remedy(f"{text}.", {"zero_grad_first": True}, lambda budget: budget.scaled(**factors))


def _spare_bytes(problem: Problem, facts: HolderFacts) -> int:
    """Gives what a holder has that the failed step had no use for, as far as can be told."""
    holder = facts.holder
    is_growing = problem.growth and any(each.facts is facts for each in (problem.growth, *problem.growth.beside))
    if is_growing or facts.is_a_librarys or holder.kind not in ("variable", "local", "output", "cycle"):
        return 0
    return holder.size_bytes - facts.bytes_by_use.get("activations", 0) if not facts.is_of_model else 0


def _can_be_freed(problem: Problem, facts: HolderFacts) -> bool:
    """Gives whether a line releases it, and the code that is still to run names none of its variables."""
    situation = problem.failure.situation
    # A model that is loaded again has the name of its old copy.
    is_replaced = facts.holder.kind in ("output", "cycle") or situation.phase == "loading"
    is_idle = is_replaced or situation.words_ahead.isdisjoint(each.words[0] for each in facts.labels)
    return is_idle and bool(facts.holder.release)


def _freeing(parts: list[HolderFacts], size: int) -> Remedy:
    """`parts` are holders in one variable. If there are several, as in a checkpoint, it goes as a whole."""
    label = parts[0].labels[0]
    lines = [each.removesuffix(f"  #{label.place}") for each in str(parts[0].holder.release).splitlines()]
    if len(parts) > 1:
        label, lines = label._replace(text=label.words[0]), [f"del {label.words[0]}"]
    text = f"Free {label.quoted} if you are done with it: {' and '.join(f'`{each}`' for each in lines)}."
    return Remedy(text, {"free": str(label)}, _without(size))


def idle_holders(problem: Problem, budget: Budget) -> Iterator[Remedy]:
    by_variable: dict[object, list[HolderFacts]] = defaultdict(list)
    for facts in problem.failure.holders:
        if _spare_bytes(problem, facts) and _can_be_freed(problem, facts):
            label, is_alone = facts.labels[0], facts.holder.kind in ("variable", "local") and len(facts.labels) == 1
            by_variable[(label.words[0], label.place) if is_alone else label].append(facts)
    for parts in by_variable.values():
        size = sum(_spare_bytes(problem, each) for each in parts)
        if size >= _LEAST_HOLDER_SHARE * problem.failure.available:
            yield replace(_freeing(parts, size), clears_the_way=_without(size)(budget).may_fit)


def _moves_to_cpu(problem: Problem, least_share: float, most_share: float) -> Iterator[Remedy]:
    for facts in problem.failure.holders:
        size, label = _spare_bytes(problem, facts), facts.labels[0]
        if least_share <= size / max(1, problem.failure.available) < most_share and not _can_be_freed(problem, facts):
            text = f"Keep {label.quoted} on the CPU, and move to the GPU only the part that is in use."
            yield Remedy(text, {"move_to_cpu": str(label)}, _without(size))


def dominant_holders(problem: Problem, _: Budget) -> Iterator[Remedy]:
    return _moves_to_cpu(problem, _DOMINANT_SHARE, math.inf)


def other_holders(problem: Problem, _: Budget) -> Iterator[Remedy]:
    return _moves_to_cpu(problem, _LEAST_HOLDER_SHARE, _DOMINANT_SHARE)
