"""Reads from a model's tree of modules what decides the size of its activations."""

from collections import Counter
from typing import Any

from gpudash.analysis.oom.failure import Layers
from gpudash.backend.python import inside
from gpudash.backend.torch import modules

Tree = list[tuple[tuple[str, ...], Any]]
"""Each module with its path, in the order of `named_modules()`."""

_FEWEST_LAYERS = 4
_KINDS_OF_LAYER = ("out_channels", "out_features")  # a vision transformer has one convolution too
_SEQUENCE_MODULES = ("torch.nn.modules.transformer", "torch.nn.modules.rnn", "torch.nn.modules.activation")
_LEAST_WIDENING = 4  # from a language model's hidden size to its vocabulary
_WIDTHS = ("out_features", "nf", "embedding_dim", "normalized_shape")  # `nf` is that of GPT-2's Conv1D


def layers(tree: Tree) -> Layers | None:
    leaves = Counter(
        path[:depth] for path, module in tree if not modules.children(module) for depth in range(len(path))
    )
    lists = [
        (path, len(names))
        for path, module in tree
        if (names := modules.children(module)) and all(map(str.isdecimal, names))
    ]
    path, length = max(
        (each for each in lists if each[1] >= _FEWEST_LAYERS), key=lambda each: leaves[each[0]], default=((), 0)
    )
    return Layers(".".join(path), length, leaves[path] / length) if length else None


def _last_with_weights(tree: Tree) -> Any:
    return next((each for _, each in reversed(tree) if modules.own_parameters(each)), None)


def vocabulary(tree: Tree) -> int | None:
    last = inside.instance_dict(_last_with_weights(tree))
    inputs, outputs = last.get("in_features"), last.get("out_features")
    return outputs if type(inputs) is int and type(outputs) is int and outputs >= _LEAST_WIDENING * inputs else None


def _shares(tree: Tree) -> list[float]:
    """Gives the size of each module's own output, relative to the others'. The logits are counted elsewhere."""
    kinds = Counter(name for _, module in tree for name in _KINDS_OF_LAYER if name in inside.instance_dict(module))
    if kinds["out_channels"] > kinds["out_features"]:
        # A convolutional net about halves its activations at each of four stages.
        return [0.0 if modules.children(module) else 0.5 ** (4 * n / len(tree)) for n, (_, module) in enumerate(tree)]
    head, found, width = _last_with_weights(tree) if vocabulary(tree) else None, [], 1
    for _, module in tree:
        stated = (inside.instance_dict(module).get(name) for name in _WIDTHS)
        sizes = (each[-1] if type(each) is tuple and each else each for each in stated)
        width = next((each for each in sizes if type(each) is int), width)  # an activation keeps its input's
        found.append(0.0 if modules.children(module) or module is head else float(width))
    return found


def progress_at(tree: Tree, index: int | None) -> float:
    """Estimates the share of a pass's activations that has been made when that module runs.

    Modules mostly run in the order in which they are defined. An outer module's own code can run at any point.
    """
    if index is None:
        return 1.0
    path, shares = tree[index][0], _shares(tree)
    own = [share for (each, _), share in zip(tree, shares, strict=True) if each[: len(path)] == path]
    if len(own) > 1 and not any(map(str.isdecimal, path)):
        return 1.0
    done = sum(shares[:index]) + (own[0] if len(own) == 1 else sum(own) / 2)
    return done / sum(shares) if done else 1.0


def weight_to_be_tied(tree: Tree) -> Any:
    """Gives a language model's last weight, if transformers will replace it with the embedding once that is loaded."""
    configs = (inside.instance_dict(inside.instance_dict(module).get("config")) for _, module in tree[:1])
    if not any(each.get("tie_word_embeddings") is True for each in configs) or not vocabulary(tree):
        return None
    weight = modules.own_parameters(_last_with_weights(tree))[0]
    owners = sum(any(each is weight for each in modules.own_parameters(module)) for _, module in tree)
    return weight if owners == 1 else None


def takes_sequence_first(module: Any) -> bool:
    """Gives whether it is one of torch's own sequence modules, in their default layout."""
    is_torchs = inside.module_of_class(type(module)) in _SEQUENCE_MODULES
    return is_torchs and any(inside.instance_dict(each).get("batch_first") is False for _, each in modules.walk(module))
