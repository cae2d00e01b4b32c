"""Reads from autograd's graphs how the forward pass was run, which a failure in backward has no frames to tell."""

import re
import statistics
from collections import Counter
from typing import Any, NamedTuple

from gpudash.backend.python import inside
from gpudash.backend.torch.tensors import TensorFacts, TensorReader

_WEIGHT, _CAST = "AccumulateGrad", "ToCopyBackward0"
_OF_WEIGHTS = (_WEIGHT, _CAST, "TBackward0")
_SEQUENCE_DIMENSIONS = 3
_MOST_NODES = 50_000
_VIEW = re.compile("View|Reshape|Transpose|Permute|Select|Slice|Split|Unbind|[Ss]queeze|Expand|Alias")
_SAVED_SHARE, _SAVED_UNDER_CHECKPOINTS = 0.75, 0.25


class GraphFacts(NamedTuple):
    """What the live graphs tell."""

    passes: int
    """How many forward passes they are from, going by how often each weight was used."""
    autocast: bool
    checkpointing: bool
    attention: str | None
    score_sizes: frozenset[int]
    """The sizes that a matrix of attention scores has, as numbers of any type or as a mask."""
    saved_bytes: int
    """A rough figure for what one pass keeps for backward, from the sizes of its operators' results."""
    largest_bytes: int
    batch_size: int | None
    sequence_length: int | None


def _name(node: Any) -> str:
    return inside.name_of_class(type(node))


def weights_of(reader: TensorReader, node: Any) -> list[Any]:
    """Gives the weights that a node's operator took, perhaps transposed or cast."""
    if _name(node) == _WEIGHT:
        return [reader.leaf_of_node(node)]
    return [
        each
        for earlier in reader.earlier_nodes(node)
        if _name(earlier) in _OF_WEIGHTS
        for each in weights_of(reader, earlier)
    ]


def weights_behind(reader: TensorReader, nodes: list[Any]) -> list[Any]:
    """Gives the weights that a backward pass from these nodes would reach."""
    seen, waiting = {id(each): each for each in nodes}, list(nodes)
    while waiting and len(seen) < _MOST_NODES:
        fresh = {id(each): each for each in reader.earlier_nodes(waiting.pop()) if id(each) not in seen}
        seen |= fresh
        waiting += fresh.values()
    return [reader.leaf_of_node(each) for each in seen.values() if _name(each) == _WEIGHT]


def sequence_length(facts: TensorFacts) -> int | None:
    """Gives the length of a batch of token ids or of embeddings."""
    return facts.shape[1] if len(facts.shape) == _SEQUENCE_DIMENSIONS - (not facts.is_floating) else None


def _usual_shape(outputs: list[TensorFacts]) -> tuple[int | None, int | None]:
    """A sequence model also flattens its batch for each matmul, so outputs with more dimensions go first."""
    deep = [each for each in outputs if len(each.shape) >= _SEQUENCE_DIMENSIONS]
    chosen = deep if 4 * len(deep) > len(outputs) else [each for each in outputs if len(each.shape) > 1]
    if not chosen:
        return None, None
    batch = statistics.mode(each.shape[0] for each in chosen)
    return batch, statistics.mode(sequence_length(each) for each in chosen if each.shape[0] == batch)


def read(reader: TensorReader, nodes: list[Any], *, has_checkpoints: bool) -> GraphFacts | None:
    if not nodes:
        return None
    names = {_name(each) for each in nodes}
    uses_of_weights = Counter(
        id(each) for node in nodes for each in reader.earlier_nodes(node) if _name(each) == _WEIGHT
    )
    outputs = [
        (_name(each), facts)
        for each in nodes
        if _name(each) not in _OF_WEIGHTS and (facts := reader.output_of_node(each))
    ]
    softmaxes = (facts for name, facts in outputs if "Softmax" in name and "Log" not in name)
    scores = [
        each for each in softmaxes if len(each.shape) >= _SEQUENCE_DIMENSIONS and each.shape[-1] == each.shape[-2]
    ]
    is_fused = any(name.startswith("ScaledDotProduct") or name == "SafeSoftmaxBackward0" for name in names)
    passes = statistics.median_high(uses_of_weights.values() or [1])
    is_checkpointed = has_checkpoints or "CheckpointFunctionBackward" in names
    sizes = [facts.size for name, facts in outputs if not _VIEW.search(name)]
    return GraphFacts(
        passes,
        any(_name(each) == _CAST and weights_of(reader, each) for each in nodes),
        is_checkpointed,
        "sdpa" if is_fused else "eager" if scores else None,
        frozenset(each.size // each.element_bytes * element for each in scores for element in (1, 2, 4)),
        round(sum(sizes) / passes * (_SAVED_UNDER_CHECKPOINTS if is_checkpointed else _SAVED_SHARE)),
        max(sizes, default=0),
        *_usual_shape([facts for _, facts in outputs]),
    )
