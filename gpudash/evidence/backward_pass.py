"""Tells from the code that called a model whether a backward pass was going to follow.

Advising `no_grad` to a training loop would break it, so a doubt counts as training.
"""

import linecache
import re
from typing import Any

from gpudash.analysis.code_owners import Owner
from gpudash.analysis.oom.failure import BackwardPass
from gpudash.analysis.oom.loops import Position
from gpudash.backend.torch import modules
from gpudash.evidence.calls import Call
from gpudash.holdings import names

_EVALUATES = re.compile(r"eval|valid|predict|infer|^test$")
_DIFFERENTIATES = re.compile(r"backward|^grad$")
_AT_TOP_LEVEL = re.compile(r"\w.*\.backward\(")


def _differentiates(call: Call, words: set[str]) -> bool:
    """Gives whether these words of a call's code run backward, or name a function of the user's that does."""
    visible = call.visible()
    named = (visible[each] for each in words & visible.keys() if each != call.function)
    helpers = filter(names.is_users_function, named)
    starts = (Position(each.__code__, 0, is_users=True, is_in_model=False) for each in helpers)
    return any(map(_DIFFERENTIATES.search, words.union(*(each.words_that_follow() for each in starts))))


def _follows(call: Call) -> bool:
    if _differentiates(call, call.position().words_that_follow()):
        return True
    is_cell = call.function == "<module>" and call.owner == Owner.USER  # IPython compiles each statement by itself
    return is_cell and any(map(_AT_TOP_LEVEL.match, linecache.getlines(call.place.filename)[call.line :]))


def find(callers: list[Call], model: Any, *, has_optimizer: bool) -> BackwardPass:
    """`callers` are the calls outside the model, innermost first."""
    loop = next((depth for depth, each in enumerate(callers) if each.position().is_in_loop), None)
    turn = callers if loop is None else callers[: loop + 1]
    is_in_turn = any(_differentiates(each, each.position().words_of_this_turn()) for each in turn)
    if any(map(_follows, turn)):
        return "in this turn" if is_in_turn or loop is None else "after the loop"
    is_training = model is None or modules.is_training(model)
    is_named_so = any(_EVALUATES.match(each.function.lstrip("_")) for each in turn)
    if is_in_turn and is_training and not is_named_so:  # further up in the loop
        return "in this turn"
    if any(map(_follows, callers[len(turn) :])) and (is_training or not is_named_so):
        return "after the loop"
    if is_named_so or not is_training or not has_optimizer:
        return "none in sight"
    # A method or an object can hide the backward pass. One in another loop of this function shows that this is not it.
    words = {word for each in turn if each.owner == Owner.USER for word in each.frame.f_code.co_names}
    return "none in sight" if loop is not None and "backward" in words else "in this turn"


def retains_graph(callers: list[Call]) -> bool:
    """Gives whether the user's code passes `retain_graph`. A call's keywords are among the constants."""
    constants = (each for call in callers if call.owner == Owner.USER for each in call.frame.f_code.co_consts)
    return any(type(each) is tuple and "retain_graph" in each for each in constants)
