"""Calls the user's step for `gpudash.largest_batch`, and leaves nothing of a call in memory."""

import gc
import traceback
from collections.abc import Callable

from gpudash.backend.python import exceptions
from gpudash.backend.torch import torch_access

_OOM_TEXTS = ("out of memory", "_STATUS_ALLOC_FAILED")  # the allocator's or the driver's, and cuBLAS's or cuDNN's


def _clear_frames(error: BaseException) -> None:
    for each in exceptions.chain_of([error]):
        traceback.clear_frames(each.__traceback__)


def _oom_message(error: BaseException) -> str | None:
    messages = (exceptions.message_of(each) for each in exceptions.chain_of([error]) if isinstance(each, RuntimeError))
    return next((message for message in messages if any(text in message for text in _OOM_TEXTS)), None)


def release_unused() -> None:
    gc.collect()
    torch_access.load().cuda.empty_cache()


def run(step: Callable[[int], object], size: int) -> str | None:
    """Gives the message of the OOM that ended the call, if one did. Another error is raised without its variables."""
    try:
        step(size)
    except BaseException as error:
        _clear_frames(error)
        if (message := _oom_message(error)) is None:
            raise
        return message
    return None


def room(index: int) -> int:
    """Gives what the allocator has reserved and what CUDA has free."""
    cuda = torch_access.load().cuda
    return int(cuda.memory_reserved(index) + cuda.mem_get_info(index)[0])
