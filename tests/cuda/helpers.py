"""Nothing here imports torch until it is called: several tests are about what happens before that."""

import ctypes
import os
import pickle
import sys
import threading
import time
import traceback

import gpudash
from gpudash.model import threads
from gpudash.sampling import lifecycle
from tests.support import MIB, eventually

_NOT_INITIALIZED = 3


def block(mib, device="cuda"):
    import torch

    return torch.empty(mib * MIB, dtype=torch.uint8, device=device)


def start_process_group():
    """One process, which is enough for DDP and FSDP."""
    from torch import distributed

    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)


def cuda_has_started():
    """Asks below torch, which does not notice every call that starts CUDA."""
    if simulated := getattr(ctypes.CDLL(None), "cudasim_started", None):
        return bool(simulated())
    return ctypes.CDLL("libcuda.so.1").cuCtxGetCurrent(ctypes.byref(ctypes.c_void_p())) != _NOT_INITIALIZED


def has_context(index):
    active = ctypes.c_int()
    flags = ctypes.byref(ctypes.c_uint())
    ctypes.CDLL("libcuda.so.1").cuDevicePrimaryCtxGetState(index, flags, ctypes.byref(active))
    return bool(active.value)


def calls_to(function):
    """How often the simulator has been called."""
    return ctypes.CDLL(None).cudasim_calls(function.encode())


def keep_busy(stream, seconds):
    """About that long: GPUs' clocks differ."""
    import torch

    with torch.cuda.stream(stream):
        torch.cuda._sleep(int(1.41e9 * seconds))


def part(name):
    """What a page would be shown under that name."""
    return lifecycle.require().history.update_since(None).parts.get(name)


def let_every_job_run():
    """Telemetry is charted once a second, and the sampler's jobs for a GPU in use run at least every two."""
    device = gpudash.devices()[0]

    def rows():
        curve = gpudash.history(device).curves.get("power_watts")
        return len(curve.times) if curve else 0

    before = rows()
    eventually(lambda: rows() >= before + 3)
    assert not [notice for notice in part("notices") if "failed:" in notice.text and "Reading" in notice.text]


def succeeds_in_a_fork(function):
    if not (child := os.fork()):
        try:
            function()
        except BaseException:
            os._exit(1)
        os._exit(0)
    return os.waitpid(child, 0)[1] == 0


def in_fork(function, *arguments):
    """Gives the result of a call in a child, which has a GPU of its own if this process has not started CUDA."""
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            outcome = function(*arguments), None
        except BaseException:
            outcome = None, traceback.format_exc()
        with os.fdopen(writing, "wb") as pipe:
            pickle.dump(outcome, pipe)
        os._exit(0)
    os.close(writing)
    with os.fdopen(reading, "rb") as pipe:
        result, failure = pickle.load(pipe)
    os.waitpid(child, 0)
    assert failure is None, failure
    return result


def live_threads():
    """`threading.enumerate()` leaves ours out."""
    return {*sys._current_frames(), *threads.running()}


def on_another_thread(function):
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()


def capture_graph(seconds, tensor):
    import torch

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            tensor * 2
            time.sleep(0.001)
    graph.replay()
