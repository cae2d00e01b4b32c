"""What torch's state on the calling thread says about a failed allocation."""

import gc
import sys
import traceback

from gpudash.backend.torch import torch_access


def records_gradients() -> bool:
    return bool(torch_access.load().is_grad_enabled()) or torch_access.in_backward()


def is_autocast() -> bool:
    return bool(torch_access.load().is_autocast_enabled("cuda"))


def stored_traceback_holds_gpu_memory() -> bool:
    """Gives whether a frame of the last uncaught error has a CUDA tensor among its variables."""
    tensor_class, stored = torch_access.load().Tensor, traceback.walk_tb(getattr(sys, "last_traceback", None))
    return any(type(each) is tensor_class and each.is_cuda for frame, _ in stored for each in gc.get_referents(frame))
