"""Describes the software and the GPUs."""

from gpudash.api.connecting import connect
from gpudash.commands.table import GetSystem, StartCuda
from gpudash.model.system import System


def system(*, start_cuda: bool = False, source: int | None = None) -> System:
    """Describes the versions, GPUs, allocators, build and environment. In this process it imports torch.

    Args:
        start_cuda: Whether to start CUDA, which the facts about GPUs wait for. That makes no context, but a forked
            child can then not use CUDA, and CUDA_VISIBLE_DEVICES is fixed.
        source: A published process's pid, to ask in place of this process.

    Returns:
        The facts by key, with `warnings` and `to_markdown()`.

    Raises:
        UnavailableError: Torch cannot be imported, or CUDA cannot start.
        UnknownJobError: No process of this user is published under that pid.
        ReadOnlyError: `start_cuda` is true, and the process was published read-only.
    """
    with connect(source) as client:
        if start_cuda:
            client.send(StartCuda())
        return client.send(GetSystem()).system
