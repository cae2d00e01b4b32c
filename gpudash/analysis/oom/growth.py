"""Finds a holder that was getting larger from step to step.

A long list alone proves nothing, since it may be a dataset that was loaded once. So it also takes a sign that the
holder was being added to: in the running loop's code, in a hook, or in what the sampler saw.
"""

from typing import Literal, NamedTuple

from gpudash.analysis.oom import loops
from gpudash.analysis.oom.failure import Failure, HolderFacts, Label, Occupants, Situation
from gpudash.analysis.oom.loops import Addition
from gpudash.model.oom import GrowingHolder
from gpudash.model.units import format_bytes as size_of

FEWEST_STEPS = 3
UNNAMED_LIST = Label("the list that was being built")
_LEAST_SHARE = 0.1  # of what the process could have


class Accumulation(NamedTuple):
    """A growing holder, and the way in which it grows."""

    label: Label
    way: Literal["items", "graphs", "concatenation", "tokens"]
    size: int
    steps: int | None
    facts: HolderFacts | None = None
    beside: tuple["Accumulation", ...] = ()
    """Smaller holders that grow with it, as a list of targets does with one of predictions."""

    @property
    def holder(self) -> GrowingHolder:
        rate = self.size // self.steps if self.steps else None
        return GrowingHolder(name=str(self.label), size_bytes=self.size, per_step_bytes=rate, steps=self.steps)

    def __str__(self) -> str:
        step, held = "token" if self.way == "tokens" else "step", f"{self.label.quoted} held {size_of(self.size)}"
        figures = (
            f", by about {size_of(self.size // self.steps)}: {held} after {self.steps:,} {step}s"
            if self.steps
            else f": {held}"
        )
        copy = " Each concatenation needs room for a second copy." if self.way == "concatenation" else ""
        return f"Memory was growing with every {step}{figures}.{copy}"


def is_concatenating(situation: Situation) -> bool:
    """Gives whether it failed in a loop, while replacing a tensor with a longer one."""
    inside = [each for each, _ in loops.under_loops(situation.positions)]
    candidates = (each.statement for each in inside if not each.is_in_model or situation.phase == "inference")
    return any(each.concatenates and each.additions for each in candidates)


def _additions(situation: Situation) -> list[Addition]:
    """Gives what the running loops add to. The outermost loop's names come first, since the user knows them best."""
    found: list[Addition] = []
    for each, is_called_in_loop in loops.under_loops(situation.positions):
        in_model = loops.lasting_additions(each.code)
        found += sorted(in_model if each.is_in_model else each.additions(is_called_in_loop=is_called_in_loop))
    return found


def _of_holder(
    facts: HolderFacts, occupants: Occupants, situation: Situation, in_loops: list[Addition]
) -> Accumulation | None:
    own, uses = facts.labels[0], facts.bytes_by_use
    matches = [(each, label) for each in in_loops for label in facts.labels if label.container == each.name]
    matches += [(each, own) for each in occupants.additions_elsewhere if own.container == each.name]
    is_chained = facts.has_graph and situation.chains_graphs and occupants.passes >= FEWEST_STEPS
    is_added_to = matches or is_chained or situation.had_been_climbing or own == UNNAMED_LIST
    if facts.holder.kind == "traceback" or not is_added_to:
        return None
    label = matches[0][1] if matches and not facts.items else own
    kept = ("other", "activations") if facts.is_of_model else uses.keys() - {"kv_cache"}  # as copies of a model are
    size = sum(uses.get(each, 0) for each in kept)
    if facts.has_graph and (passes := occupants.passes) >= FEWEST_STEPS:
        # An older torch does not show what a graph keeps. After its backward pass, though, it keeps nothing.
        is_freed = situation.backward == "in this turn" and not situation.retains_graph
        activations = 0 if is_freed else occupants.bytes_by_use.get("activations", 0)
        size = max(size, activations * (passes - 1) // passes)  # the pass that failed has a graph too
        return Accumulation(label, "graphs", size, facts.items or passes - 1, facts)
    if facts.items >= FEWEST_STEPS:
        return Accumulation(label, "items", size, facts.items, facts)
    if any(each.can_lengthen for each, _ in matches) and (facts.piece_bytes or is_concatenating(situation)):
        steps = round(size / facts.piece_bytes) if facts.piece_bytes else None
        if steps is None or steps >= FEWEST_STEPS:
            return Accumulation(label, "concatenation", size, steps, facts)
    return None


def _grow_together(one: Accumulation, other: Accumulation) -> bool:
    """The failure may have come between the additions to two lists, so that one of them is a step behind."""
    is_as_long = one.steps is not None and other.steps is not None and abs(one.steps - other.steps) <= 1
    return is_as_long and one.way == other.way == "items"


def find(failure: Failure) -> Accumulation | None:
    situation, occupants = failure.situation, failure.occupants
    if isinstance(occupants, str) or situation.phase == "loading":
        return None
    in_loops = _additions(situation)
    found = list(filter(None, (_of_holder(each, occupants, situation, in_loops) for each in occupants.holders)))
    cache = occupants.kv_cache
    if cache and cache.grows and situation.sequence_length in (1, None):  # a prompt is read in one step
        found.append(Accumulation(Label("the KV cache"), "tokens", cache.size, cache.tokens))
    # Graphs that are chained have one size, whichever name they are counted from.
    added = {each.name for each in in_loops}
    largest = max(found, key=lambda each: (each.size, each.label.container in added), default=None)
    if largest is None:
        return None
    beside = tuple(each for each in found if each is not largest and _grow_together(each, largest))
    is_large = sum(each.size for each in (largest, *beside)) >= _LEAST_SHARE * failure.available
    return largest._replace(beside=beside) if is_large else None
