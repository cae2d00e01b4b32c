"""Handles the commands that capture kernels with the profiler."""

from gpudash.backend.torch.profiler import Profiler
from gpudash.commands.callers import Caller
from gpudash.commands.handlers.registry import handle
from gpudash.commands.table import CancelCapture, CaptureKernels, GetTrace
from gpudash.sampling import lifecycle


@handle.register
def capture_kernels(command: CaptureKernels, caller: Caller) -> bytes:
    return caller.hold_sampler().captures.request(command.steps).encode()


@handle.register
def cancel_capture(_command: CancelCapture, _caller: Caller) -> None:
    lifecycle.require().captures.cancel()


@handle.register
def get_trace(_command: GetTrace, _caller: Caller) -> bytes | None:
    return Profiler.last and Profiler.last.pack()
