"""Compares the tensors and numbers that two calls of a function returned, for `gpudash.compare`."""

import dataclasses
import numbers
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from gpudash.backend.torch import torch_access

_DEEPEST = 20


class Difference(NamedTuple):
    """The largest difference between two results, and the same relative to the baseline."""

    absolute: float
    relative: float | None


def _leaves(value: Any, depth: int) -> Iterator[Any]:
    torch = torch_access.load()
    if isinstance(value, torch.Tensor):
        for part in value.detach().unbind() if value.is_nested else [value.detach()]:
            yield (part.dequantize() if part.is_quantized else part.to_dense()).to("cpu", copy=True)
    elif isinstance(value, numbers.Number) or getattr(getattr(value, "dtype", None), "kind", "O") in "biufc":
        number: Any = value + 0j if hasattr(value, "dtype") or isinstance(value, complex) else float(value)
        yield torch.tensor(number, dtype=torch.complex128, device="cpu")
    elif depth < _DEEPEST:
        if dataclasses.is_dataclass(value) and not isinstance(value, Mapping):
            value = [getattr(value, field.name, None) for field in dataclasses.fields(value)]
        inner = value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else ()
        for each in inner:
            yield from _leaves(each, depth + 1)


def numbers_in(result: object) -> list[Any]:
    """Copies on the host, so that they hold no GPU memory and a later call cannot overwrite them."""
    return list(_leaves(result, 0))


def difference(result: list[Any], baseline: list[Any]) -> Difference | str:
    """Gives how far a result is from the baseline's, or the reason why that cannot be said.

    A NaN equals a NaN, and is infinitely far from a number.
    """
    torch = torch_access.load()
    if not baseline:
        return "the function returns no tensor and no number"
    if [each.shape for each in result] != [each.shape for each in baseline]:
        return "its result has other shapes than the baseline's"
    largest = scale = 0.0
    for pair in zip(result, baseline, strict=True):
        wide = torch.complex128 if any(each.is_complex() for each in pair) else torch.float64
        for pieces in zip(*(each.reshape(-1).split(1 << 22) for each in pair), strict=True):
            ours, theirs = (piece.to(wide) for piece in pieces)
            if ours.numel():
                is_same = (ours == theirs) | (ours.isnan() & theirs.isnan())
                gaps = (ours - theirs).abs().nan_to_num(nan=float("inf"), posinf=float("inf")).masked_fill(is_same, 0)
                largest = max(largest, float(gaps.max()))
                scale = max(scale, float(theirs.abs().nan_to_num(posinf=0).max()))
    return Difference(largest, largest / scale if scale else None)
