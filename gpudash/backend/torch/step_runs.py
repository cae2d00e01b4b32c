"""Calls the user's step for `gpudash.largest_batch`, and leaves nothing of a call in memory."""

import gc
import sys
import traceback
from collections.abc import Callable

from gpudash.backend.python import exceptions
from gpudash.backend.torch import memory, torch_access

_OOM_TEXTS = ("out of memory", "_STATUS_ALLOC_FAILED")  # the allocator's or the driver's, and cuBLAS's or cuDNN's


def _own_errors(error: BaseException, handled: BaseException | None) -> list[BaseException]:
    """Gives an error and its causes, without one that the caller was handling, such as an earlier OOM."""
    older = set(map(id, exceptions.chain_of([handled])))
    return [each for each in exceptions.chain_of([error]) if id(each) not in older]


def _oom_message(errors: list[BaseException]) -> str | None:
    messages = (exceptions.message_of(each) for each in errors if isinstance(each, RuntimeError))
    return next((message for message in messages if any(text in message for text in _OOM_TEXTS)), None)


def release_unused() -> None:
    gc.collect()
    torch_access.load().cuda.empty_cache()


def run(step: Callable[[int], object], size: int) -> str | None:
    """Gives the message of the OOM that ended the call, if one did. Another error is raised without its variables."""
    handled = sys.exc_info()[1]
    try:
        step(size)
    except BaseException as error:
        for each in (errors := _own_errors(error, handled)):
            traceback.clear_frames(each.__traceback__)
        if not isinstance(error, Exception) or (message := _oom_message(errors)) is None:
            raise
        return message
    return None


def room(index: int) -> int:
    """Gives what the allocator has reserved and what CUDA has free."""
    return memory.reserved_bytes(index) + int(torch_access.load().cuda.mem_get_info(index)[0])


def spare(index: int) -> int:
    return room(index) - int(torch_access.load().cuda.memory_allocated(index))
