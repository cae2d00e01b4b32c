"""`gpudash.system`."""

from gpudash.api.asking import ask, checked
from gpudash.backend import torch_access
from gpudash.backend.system.survey import survey
from gpudash.model.system import System


def system(*, start_cuda: bool = False, source: int | None = None) -> System:
    """Versions, GPUs, allocators, the build and the environment, here or in the published process `source`.

    Here it imports torch. Facts about GPUs wait for CUDA: `start_cuda` starts it, which makes no context, but after
    which a forked child cannot use CUDA and CUDA_VISIBLE_DEVICES is fixed.
    """
    if source is not None:
        if start_cuda:
            ask(source, {"do": "start_cuda"})
        return checked(System, ask(source, {"do": "system"})["system"])
    torch_access.load()
    if start_cuda:
        torch_access.start_cuda()
    return survey()
