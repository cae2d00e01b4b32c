"""Finds a holder that was getting larger from step to step.

A long list alone proves nothing, since it may be a dataset that was loaded once. So it also takes a sign that the
holder was being added to: in the running loop's code, in a hook, or in what the sampler saw.
"""

import re
from typing import Literal, NamedTuple

from gpudash.analysis.oom import loops
from gpudash.analysis.oom.failure import Failure, HolderFacts, Occupants, Situation
from gpudash.model.oom import GrowingHolder
from gpudash.model.units import format_bytes as size_of

FEWEST_STEPS = 3
UNNAMED_LIST = "the list that was being built"
_LEAST_SHARE = 0.1  # of what the process could have


class Accumulation(NamedTuple):
    """A growing holder, and the way in which it grows."""

    holder: GrowingHolder
    way: Literal["items", "graphs", "concatenation", "tokens"]
    facts: HolderFacts | None = None

    def __str__(self) -> str:
        name, size, rate, steps = (
            self.holder.name,
            self.holder.size_bytes,
            self.holder.per_step_bytes,
            self.holder.steps,
        )
        step = "token" if self.way == "tokens" else "step"
        by, after = f", by about {size_of(rate)}" if rate else "", f" after {steps:,} {step}s" if steps else ""
        copy = " Each concatenation needs room for a second copy." * (self.way == "concatenation")
        return f"Memory was growing with every {step}{by}: {as_code(name)} held {size_of(size)}{after}.{copy}"


def last_word(name: str) -> str:
    """Gives `outputs` for `model.outputs in train()`."""
    return str((re.findall(r"[^\W\d]\w*", name.partition(" in ")[0]) or [""])[-1])


def as_code(name: str) -> str:
    """Sets a holder's expression off from the words around it, as in "`kept` in evaluate()"."""
    expression, separator, place = name.partition(" in ")
    return name if " " in expression else f"`{expression}`{separator}{place}"


def is_concatenating(situation: Situation) -> bool:
    """Gives whether it failed in a loop, while replacing a tensor with a longer one."""
    inside = [each for each, _ in loops.under_loops(situation.positions)]
    candidates = (each.statement for each in inside if not each.is_in_model or situation.phase == "inference")
    return any(each.concatenates and each.adds_to for each in candidates)


def _of_holder(facts: HolderFacts, occupants: Occupants, situation: Situation, added: list[str]) -> Accumulation | None:
    holder = facts.holder
    matching = (each for each in (holder.name, *holder.shared_with) if last_word(each) in added)
    name = min(matching, key=lambda each: added.index(last_word(each)), default=None)
    is_added_to = facts.is_added_to_elsewhere or situation.had_been_climbing or holder.name == UNNAMED_LIST
    if holder.kind == "traceback" or not (name or is_added_to):
        return None
    name, size = holder.name if facts.items else name or holder.name, facts.bytes_by_use.get("other", 0)
    size += facts.bytes_by_use.get("activations", 0)

    def found(size: int, steps: int | None, way: Literal["items", "graphs", "concatenation"]) -> Accumulation:
        rate = size // steps if steps else facts.piece_bytes
        return Accumulation(GrowingHolder(name=name, size_bytes=size, per_step_bytes=rate, steps=steps), way, facts)

    # The pass that failed has a graph too, and an older torch does not show what a graph keeps.
    if facts.has_graph and (passes := occupants.passes) >= FEWEST_STEPS:
        of_earlier_passes = occupants.bytes_by_use.get("activations", 0) * (passes - 1) // passes
        return found(max(size, of_earlier_passes), facts.items or passes - 1, "graphs")
    if facts.items >= FEWEST_STEPS:
        return found(size, facts.items, "items")
    if facts.piece_bytes or is_concatenating(situation):
        steps = round(size / facts.piece_bytes) if facts.piece_bytes else None
        return found(size, steps, "concatenation") if steps is None or steps >= FEWEST_STEPS else None
    return None


def find(failure: Failure) -> Accumulation | None:
    situation, occupants = failure.situation, failure.occupants
    if isinstance(occupants, str) or situation.phase == "loading":
        return None
    added: list[str] = []  # the outermost loop's names first, which the user is likeliest to know
    for each, is_called_in_loop in loops.under_loops(situation.positions):
        added += sorted(
            loops.added_to_by(each.code) if each.is_in_model else each.added_to(is_called_in_loop=is_called_in_loop)
        )
    found = list(filter(None, (_of_holder(each, occupants, situation, added) for each in occupants.holders)))
    if (cache := occupants.kv_cache) and situation.sequence_length in (1, None):  # a prompt is read in one step
        rate = cache.size // cache.tokens
        holder = GrowingHolder(name="the KV cache", size_bytes=cache.size, per_step_bytes=rate, steps=cache.tokens)
        found.append(Accumulation(holder, "tokens"))
    largest = max(found, key=lambda each: each.holder.size_bytes, default=None)
    return largest if largest and largest.holder.size_bytes >= _LEAST_SHARE * failure.available else None
