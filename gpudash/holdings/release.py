"""Lets go of what Python, IPython and cuBLAS keep unasked. Each function gives the bytes that were freed."""

import gc
from collections.abc import Callable

from gpudash.backend.python import ipython_access, main_thread
from gpudash.backend.torch import allocator, torch_access
from gpudash.backend.torch.capture_gate import gate
from gpudash.backend.torch.tensors import ObjectKind, TensorReader
from gpudash.holdings.heap import rows_of_types, tracked_objects
from gpudash.model.errors import UnavailableError

_GRAPH_HAZARD = "and would then write to freed memory"


def _freed_by(release: Callable[[], None]) -> int:
    with main_thread.paused():
        before = allocator.total_allocated()
        release()
        after = allocator.total_allocated()
    if isinstance(before, str) or isinstance(after, str):
        reason = before if isinstance(before, str) else after
        raise UnavailableError(f"They were released, but the bytes that this freed are not known: {reason}.")
    return max(0, before - after)


def _then_collect(forget: Callable[[], None]) -> Callable[[], None]:
    def release() -> None:
        forget()
        gc.collect()  # an exception and its frames refer to each other

    return release


def tracebacks() -> int:
    return _freed_by(_then_collect(ipython_access.forget_errors))


def outputs() -> int:
    return _freed_by(_then_collect(ipython_access.forget_outputs))


def _has_graphs() -> bool:
    reader = TensorReader(0)
    return bool(rows_of_types(tracked_objects()[0], lambda cls: reader.kind_of(cls) == ObjectKind.GRAPH))


def cublas_workspaces(user_code_is_running: Callable[[], bool]) -> int:
    """The callable is asked once the main thread can no longer begin a cell."""

    def release() -> None:
        if user_code_is_running():
            raise UnavailableError(
                "Code is running, and may be using the workspaces. Release them when it has ended, or from that code."
            )
        with gate as clear:
            if not clear or _has_graphs():
                raise UnavailableError(f"A CUDA graph is alive. It may use a workspace, {_GRAPH_HAZARD}.")
            if allocator.has_private_pools():  # a graph that C++ keeps shows only so
                raise UnavailableError(
                    f"There is a private pool, so a CUDA graph may be alive, {_GRAPH_HAZARD}. "
                    "If you have deleted them all, call torch.cuda.empty_cache() first."
                )
            torch_access.clear_cublas_workspaces()

    return _freed_by(release) if torch_access.cuda_started() else 0
