"""Reads what torch has switched on for the calling thread."""

from typing import Any

from gpudash.backend.torch import torch_access


def is_grad_enabled() -> bool:
    return bool(torch_access.load().is_grad_enabled())


def is_autocast() -> bool:
    return bool(torch_access.load().is_autocast_enabled("cuda"))


def is_capturing_graph() -> bool:
    return bool(torch_access.load().cuda.is_current_stream_capturing())


def running_node() -> Any:
    """Gives the autograd node whose backward this thread is running, or `None`."""
    return torch_access.load()._C._current_autograd_node()
