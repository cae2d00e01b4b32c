"""Reads the structure of an `nn.Module` from its attributes, so that no method of the user's runs."""

from collections.abc import Iterator
from typing import Any

from gpudash.backend.python import inside
from gpudash.backend.torch.tensors import TensorReader

_REGISTRIES = ("_modules", "_parameters", "_buffers")


def _registered(module: Any, registry: str) -> dict[str, Any]:
    """A module whose `__init__` is still running may have no registries yet."""
    found = inside.instance_dict(module).get(registry)
    items = list(dict.items(found)) if inside.derives(type(found), dict) else []  # type: ignore[arg-type]
    return {name: value for name, value in items if value is not None}


def children(module: Any) -> dict[str, Any]:
    return _registered(module, "_modules")


def own_parameters(module: Any) -> list[Any]:
    return list(_registered(module, "_parameters").values())


def own_buffers(module: Any) -> dict[str, Any]:
    return _registered(module, "_buffers")


def other_attributes(module: Any) -> dict[str, Any]:
    """Gives the attributes that are neither submodules, parameters nor buffers."""
    return {name: value for name, value in inside.attributes(module).items() if name not in _REGISTRIES}


def walk(root: Any) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Gives each module once with its path, in the order of `named_modules()`."""
    seen, waiting = set(), [(tuple[str, ...](), root)]
    while waiting:
        path, module = waiting.pop()
        if id(module) not in seen:
            seen.add(id(module))
            yield path, module
            waiting += [((*path, name), child) for name, child in reversed(children(module).items())]


def parameters(root: Any) -> list[Any]:
    """Gives each parameter once, however many modules it is tied to."""
    return list({id(each): each for _, module in walk(root) for each in own_parameters(module)}.values())


def is_training(module: Any) -> bool:
    """A compiled model leaves its mode to the one inside it. TorchScript hides it, and the default is training."""
    modes = (inside.instance_dict(each).get("training") for _, each in walk(module))
    return next((each for each in modes if type(each) is bool), True)


def ddp_bucket_bytes(module: Any, reader: TensorReader) -> int:
    """Gives the size of a DistributedDataParallel's buckets, which only C++ holds, or 0 for any other module.

    They have room for every gradient. Where the gradients are views of them, those are left out.
    """
    state = inside.instance_dict(module)
    if "reducer" not in state or "gradient_as_bucket_view" not in state:
        return 0
    trained = [each for each in parameters(module) if reader.facts_of(each).requires_grad and reader.extents_of(each)]
    gradients = (reader.autograd_of(each)[0] for each in trained if state["gradient_as_bucket_view"] is True)
    viewed = {part.address: part.size for each in gradients if each is not None for part in reader.extents_of(each)}
    return max(0, sum(map(reader.local_bytes, trained)) - sum(viewed.values()))
