"""Estimates the peak that a run was heading for, in parts that a remedy can change."""

from dataclasses import dataclass, replace

from gpudash.analysis.oom.failure import FAILED_CALL, Failure, ModelFacts, Occupants
from gpudash.analysis.oom.growth import Accumulation
from gpudash.model.oom import Cause
from gpudash.model.units import MIB

_PASSING_MARGIN, _LASTING_MARGIN = 0.2, 0.05
_SEGMENT_BYTES = 20 * MIB  # what the allocator takes for any request of 1 to 10 MiB
_LOGIT_BYTES = 4  # losses are computed in float32
_COPIES_FOR_A_LOSS = 2  # with no backward pass: the logits and their log-softmax
_COPIES_OF_LOGITS = 4  # the logits, their log-softmax, and the gradient of each
_UNFORESEEN_IN_A_U_NET = 1.5  # its image may double at blocks whose channels stay as they are


@dataclass(frozen=True, kw_only=True)
class Budget:
    """The bytes that one step needs, and those that it can have."""

    available: float
    weights: float = 0
    state: float = 0
    other: float = 0
    gaps: float = 0
    """Cached memory that no request could use."""
    growing: float = 0
    """What a holder has that grows without end, so that no amount of memory is enough."""
    gradients: float = 0
    early_gradients: float = 0
    """Those that are there while the activations are."""
    saved: float = 0
    """What a whole forward pass keeps for backward, apart from attention scores and logits."""
    doubt: float = 0
    """The share by which that may be too high, since it is scaled up from the part of the pass that had run."""
    unforeseen: float = 0
    """What the blocks that had not run may save beyond that. It is left as a margin, even under checkpointing."""
    scores: float = 0
    logits: float = 0
    working: float = 0
    """What one operator needs on top of that."""
    weight_casts: float = 0
    kv_cache: float = 0
    step: float = 0
    """The optimizer's temporaries."""
    largest_gap: float = 0
    """Room to leave for a free block that is just too small."""
    leftovers: float = 0
    """The outputs that are still alive during the optimizer's step."""

    @property
    def _constant(self) -> float:
        return self.weights + self.other + self.gaps + self.growing

    @property
    def peak(self) -> float:
        activations = self.saved + self.scores + self.logits + self.weight_casts + self.kv_cache
        in_pass = self.working + max(self.early_gradients + activations, self.gradients)
        return self._constant + self.state + max(in_pass, self.gradients + self.step + self.leftovers)

    @property
    def shortfall(self) -> float:
        return self.peak - self.available

    @property
    def _error(self) -> float:
        """How far off the estimate may be, going by the part of the peak that is there only during a step."""
        return _PASSING_MARGIN * max(0, self.peak - self._constant - self.state - self.gradients)

    @property
    def fits(self) -> bool:
        """Whether it fits with room for the gaps between blocks, and for the error of the estimate."""
        gaps = _LASTING_MARGIN * (self.state + self.gradients) + self.largest_gap
        return not self.growing and self.shortfall + self._error + self.unforeseen + gaps < 0

    @property
    def may_fit(self) -> bool:
        return not self.growing and self.scaled(saved=1 - self.doubt).shortfall < 0

    @property
    def cannot_fit(self) -> bool:
        """Whether it is too large even if the estimate is too high, and the logits are dropped before backward."""
        least = self.scaled(saved=1 - self.doubt, logits=1 - 1 / _COPIES_OF_LOGITS)
        return bool(self.growing) or least.shortfall > least._error

    def scaled(self, **factors: float) -> "Budget":
        return replace(self, **{name: getattr(self, name) * factor for name, factor in factors.items()})

    def with_inputs_scaled(self, factor: float) -> "Budget":
        parts = ("saved", "unforeseen", "scores", "logits", "working", "kv_cache", "leftovers")
        return self.scaled(**dict.fromkeys(parts, factor))


def is_training(failure: Failure) -> bool:
    phase, backward = failure.situation.phase, failure.situation.backward
    return phase in ("backward", "optimizer") or (phase == "forward" and backward != "none in sight")


def updates_weights(failure: Failure) -> bool:
    """A backward pass can also be for the input's gradient alone, as in a saliency map."""
    situation = failure.situation
    return is_training(failure) and bool(
        (situation.model and situation.model.optimizer) or not situation.is_in_eval_mode
    )


def doubtful_gradients(failure: Failure) -> int:
    """Gives the gradients of a model that no optimizer has, which never come if its output is detached."""
    unoptimized = failure.situation.model and failure.situation.model.unoptimized
    is_doubtful = unoptimized and unoptimized.is_running_model and failure.situation.phase == "forward"
    return unoptimized.size if unoptimized and is_doubtful and not unoptimized.gradient_bytes else 0


def has_more_passes(failure: Failure) -> bool:
    """Gives whether the step calls models again after this pass, so that how much of it was done cannot be told.

    The graphs of two passes are no sign, since the last step's loss is usually still there.
    """
    situation, passes = failure.situation, 0 if isinstance(failure.occupants, str) else failure.occupants.passes
    unoptimized = situation.model and situation.model.unoptimized
    is_of_a_helper = is_training(failure) and unoptimized and unoptimized.is_running_model
    return situation.phase == "forward" and bool(situation.backward == "after the loop" or passes > 2 or is_of_a_helper)


def _final_kv_cache(failure: Failure) -> int:
    if isinstance(failure.occupants, str) or not (cache := failure.occupants.kv_cache):
        return 0
    tokens = failure.situation.most_tokens if cache.grows else cache.tokens
    return round(cache.size / cache.filled / cache.tokens * (tokens or 0))


def _unmade_gradients(failure: Failure) -> int:
    if not (model := failure.situation.model) or not is_training(failure) or failure.situation.phase == "optimizer":
        return 0
    return max(0, model.trained_bytes - model.gradient_bytes - doubtful_gradients(failure))


def to_come(failure: Failure) -> dict[str, int]:
    """Gives the bytes that the run was sure to allocate later, by use."""
    situation, found = failure.situation, {}
    if (model := situation.model) and situation.phase == "loading":
        found["parameters"] = model.weight_bytes - model.loaded_bytes
    if model and updates_weights(failure):
        found["gradients"] = _unmade_gradients(failure)
        found["state"] = (model.full_state_bytes or 0) - model.state_bytes
    if final := _final_kv_cache(failure):
        found["kv_cache"] = final - uses_of(failure)["kv_cache"]
    return {use: size for use, size in found.items() if size > 0}


def uses_of(failure: Failure) -> dict[str, int]:
    """Gives the bytes by use, with a guess where they are not known: in a pass, the rest is mostly activations."""
    occupants, is_in_pass = failure.occupants, failure.situation.is_in_a_pass
    if isinstance(occupants, str):
        return {"activations": 0, "kv_cache": 0}
    uses = {"activations": 0, "kv_cache": 0, **occupants.bytes_by_use}
    if "activations" not in occupants.bytes_by_use and is_in_pass:
        named = sum(each.bytes_by_use.get("other", 0) for each in occupants.holders)
        uses["activations"] = max(0, uses["other"] - named)
    return uses


def _logit_bytes(failure: Failure, model: ModelFacts | None) -> int:
    situation = failure.situation
    rows = (situation.batch_size or 0) * (situation.sequence_length or 1)
    return rows * model.vocabulary * _LOGIT_BYTES if model and model.vocabulary else 0


def _with_pass(budget: Budget, failure: Failure, activations: int) -> Budget:
    """Adds a whole forward and backward pass, of which so many bytes of activations were there."""
    situation, model, request = failure.situation, failure.situation.model, failure.requested
    occupants = Occupants(bytes_by_use={}) if isinstance(failure.occupants, str) else failure.occupants
    logits = _logit_bytes(failure, model)

    def is_logits(size: int) -> bool:
        return logits * 0.45 <= size <= logits * 1.1 and situation.progress > 0.9

    present_logits = sum(filter(is_logits, occupants.largest_activations))
    asked_logits = request if is_logits(request) else 0
    casts = model.trained_bytes / 2 if model and model.is_float32 and situation.in_force.autocast else 0
    scores = min(occupants.score_bytes, activations)
    # What a variable holds, such as the batch or the last step's output, does not get more with each layer.
    named = sum(each.bytes_by_use.get("activations", 0) for each in failure.holders if each.holder.name != FAILED_CALL)
    made = max(0, activations - scores - present_logits - casts * situation.progress)
    earlier = min(made, named)
    saved = made - earlier
    working = max([0, *(size for size in (request, *occupants.largest_activations) if not is_logits(size))])
    if situation.asks_for_scores:
        scores += request
    elif situation.phase == "forward" and not is_logits(request):
        saved += request
    still_to_save = saved / situation.progress - saved
    return replace(
        budget,
        saved=earlier + saved + still_to_save,
        doubt=(1 - situation.progress) / 2,
        unforeseen=_UNFORESEEN_IN_A_U_NET * still_to_save if model and model.returns_to_full_size else 0,
        scores=scores / situation.progress,
        logits=max(logits * (_COPIES_OF_LOGITS if is_training(failure) else 1), present_logits + asked_logits),
        working=working * (2 if is_training(failure) else 1),
        weight_casts=casts,
    )


def estimate(failure: Failure, growth: Accumulation | None) -> Budget:
    """Gives what the run would need if the allocator left no gaps."""
    situation, model, request = failure.situation, failure.situation.model, failure.requested
    uses, coming = uses_of(failure), to_come(failure)
    activations, cache, growing = uses["activations"], uses["kv_cache"], 0
    if growth and not (growth.way == "tokens" and situation.most_tokens):
        growing = growth.size
        cache -= growing if growth.way == "tokens" else 0
        if growth.facts:
            lasting = sum(size for use, size in growth.facts.bytes_by_use.items() if use != "activations")
            lasting = growth.facts.bytes_by_use.get("other", 0) if growth.facts.is_of_model else lasting
            activations = max(0, activations - max(0, growing - lasting))
    weights, gradients, state = (model.loaded_bytes, model.gradient_bytes, model.state_bytes) if model else (0, 0, 0)
    budget = Budget(
        available=failure.available,
        weights=weights + coming.get("parameters", 0),
        state=state + coming.get("state", 0),
        other=max(0, failure.usage.in_use - weights - gradients - state - activations - cache - growing),
        growing=growing,
        gradients=gradients + _unmade_gradients(failure),
        early_gradients=gradients,
        kv_cache=cache + coming.get("kv_cache", 0),
        largest_gap=max(_SEGMENT_BYTES, model.largest_bytes) if model and is_training(failure) else 0,
        step=model.step_bytes if model and is_training(failure) else 0,
    )
    if growth and growth.way == "concatenation" and request >= growing:
        budget, request = replace(budget, growing=growing + request), 0
        failure = replace(failure, requested=0)
    if situation.phase in ("forward", "backward"):
        budget = _with_pass(budget, failure, activations)
    elif situation.phase == "inference":
        scores, copies = 3 * request if situation.asks_for_scores else 0, 2 if situation.progress < 1 else 1
        for_loss = _COPIES_FOR_A_LOSS * _logit_bytes(failure, model) if situation.has_labels else 0
        working = max(activations + (0 if scores else copies * request), for_loss)
        budget = replace(budget, working=working, scores=scores)
    elif situation.phase == "optimizer":
        # Its temporaries so far are part of the step, and not there to stay.
        made = min(budget.step, _temporaries(failure))
        budget = replace(budget, other=budget.other - made, leftovers=activations, early_gradients=0)
        # The pass before had room, but the next must share it with the state and with what is left of this one.
        saved, largest = (0, 0) if isinstance(failure.occupants, str) else failure.occupants.last_pass
        budget = replace(budget, saved=saved + activations, working=largest)
    else:
        budget = replace(budget, other=budget.other + activations)
    # Whatever the estimate, the run needed what it had and what it asked for.
    unexplained = max(0, failure.usage.in_use + request - budget.peak)
    part = "weights" if situation.is_being_built else "other"
    return replace(budget, **{part: getattr(budget, part) + unexplained})


def with_gaps(budget: Budget, failure: Failure, cause: Cause) -> Budget:
    """Adds the cached memory that was in the way. Where that was not the cause, a remedy will leave other gaps."""
    unused, is_stranded = failure.usage.unused, cause == "fragmentation" or failure.locked_cache
    return replace(budget, gaps=unused if is_stranded else min(unused, max(0, -budget.shortfall)))


def _temporaries(failure: Failure) -> int:
    """Gives the other memory that only the failed call held."""
    if isinstance(failure.occupants, str):
        return 0
    named = (each for each in failure.holders if each.holder.name != FAILED_CALL)
    return failure.occupants.bytes_by_use["other"] - sum(each.bytes_by_use.get("other", 0) for each in named)
