"""Reads from a model's tree of modules what decides the size of its activations."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from gpudash.analysis.oom.failure import Layers
from gpudash.backend.python import inside
from gpudash.backend.torch import modules

ModulePath = tuple[str, ...]
Tree = list[tuple[ModulePath, Any]]
"""Each module with its path, in the order of `named_modules()`."""

_FEWEST_LAYERS = 4
_LEAST_LIST_SHARE, _LARGEST_BLOCK_SHARE = 0.02, 0.4  # of all the activations
_SEQUENCE_MODULES = ("torch.nn.modules.transformer", "torch.nn.modules.rnn", "torch.nn.modules.activation")
_LEAST_WIDENING = 4  # from a language model's hidden size to its vocabulary, or from a U-Net's ends to its middle
_WIDTHS = ("out_features", "nf", "embedding_dim", "normalized_shape")  # `nf` is that of GPT-2's Conv1D


def _last_with_weights(tree: Tree) -> Any:
    return next((each for _, each in reversed(tree) if modules.own_parameters(each)), None)


def vocabulary(tree: Tree) -> int | None:
    last = inside.instance_dict(_last_with_weights(tree))
    inputs, outputs = last.get("in_features"), last.get("out_features")
    return outputs if type(inputs) is int and type(outputs) is int and outputs >= _LEAST_WIDENING * inputs else None


def _channels(module: Any) -> int | None:
    """Gives the wider side of a convolution, since an image's own three channels say nothing of its size."""
    sides = (inside.instance_dict(module).get(name) for name in ("in_channels", "out_channels"))
    return None if modules.children(module) else max((each for each in sides if type(each) is int), default=None)


def _is_convolutional(tree: Tree) -> bool:
    linear = sum("out_features" in inside.instance_dict(module) for _, module in tree)
    return sum(bool(_channels(module)) for _, module in tree) > linear  # a vision transformer has one convolution too


def returns_to_full_size(tree: Tree) -> bool:
    """Gives whether a convolutional net narrows again at its end, as a U-Net does while it enlarges the image."""
    widths = list(filter(None, (_channels(module) for _, module in tree)))
    return _is_convolutional(tree) and _LEAST_WIDENING * widths[-1] <= max(widths)


def _shares(tree: Tree) -> list[float]:
    """Gives the size of each module's own output, relative to the others'. The logits are counted elsewhere."""
    head, found, size = _last_with_weights(tree) if vocabulary(tree) else None, [], 0.0
    is_convolutional = _is_convolutional(tree)
    for _, module in tree:  # a module that states no width, such as an activation, keeps its input's
        if is_convolutional:
            # Where such a net doubles its channels, it quarters the image.
            size = 1 / channels if (channels := _channels(module)) else size
        else:
            stated = (inside.instance_dict(module).get(name) for name in _WIDTHS)
            sizes = (each[-1] if type(each) is tuple and each else each for each in stated)
            size = next((each for each in sizes if type(each) is int), size or 1)
        found.append(0.0 if modules.children(module) or module is head else size)
    return found


def _totals(tree: Tree, amounts: Iterable[float]) -> dict[ModulePath, float]:
    """Adds each module's amount to its own path and to those of the modules around it."""
    found: dict[ModulePath, float] = defaultdict(float)
    for (path, _), amount in zip(tree, amounts, strict=True):
        for depth in range(len(path) + 1):
            found[path[:depth]] += amount
    return found


def _lists_of_blocks(
    lists: dict[ModulePath, list[ModulePath]], leaves: dict[ModulePath, float], sizes: dict[ModulePath, float]
) -> list[ModulePath]:
    """Gives the outermost lists of blocks, but for one that is mostly one block, such as a backbone and its head."""
    found: dict[ModulePath, None] = {}
    for path, blocks in lists.items():
        is_inner = any(path[:depth] in found for depth in range(len(path)))
        is_even = max(sizes[each] for each in blocks) <= _LARGEST_BLOCK_SHARE * sizes[()]
        if leaves[path] > 2 * len(blocks) and is_even and not is_inner:
            found[path] = None
    return [each for each in found if sizes[each] >= _LEAST_LIST_SHARE * sizes[()]]


def layers(tree: Tree) -> Layers | None:
    """Gives all the lists of blocks, or if those are under half of the model, its largest list of any kind."""
    sizes, leaves = _totals(tree, _shares(tree)), _totals(tree, (not modules.children(each) for _, each in tree))
    lists = {
        path: [(*path, name) for name in names]
        for path, module in tree
        if (names := modules.children(module)) and all(map(str.isdecimal, names))
    }
    paths = _lists_of_blocks(lists, leaves, sizes)
    if 2 * sum(sizes[each] for each in paths) < sizes[()]:
        long_enough = (path for path, blocks in lists.items() if len(blocks) >= _FEWEST_LAYERS)
        paths = sorted(long_enough, key=sizes.__getitem__)[-1:]
    blocks = [each for path in paths for each in lists[path]]
    if len(blocks) < _FEWEST_LAYERS or not sizes[()]:
        return None
    leaves_each = sum(leaves[each] for each in paths) / len(blocks)
    if _is_convolutional(tree):
        convolutions = _totals(tree, (bool(_channels(each)) for _, each in tree))
        tensors_each = sum(convolutions[each] for each in paths) / len(blocks)
    else:
        tensors_each = leaves_each - 1
    return Layers(
        paths=tuple(map(".".join, paths)),
        length=len(blocks),
        leaves_each=leaves_each,
        input_share=1 / max(1, tensors_each),
        share=sum(sizes[each] for each in paths) / sizes[()],
        largest_share=max(sizes[each] for each in blocks) / sizes[()],
    )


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
