"""What cudasim and gpudash assume about CUDA. Run on a GPU, these check the assumptions."""

import contextlib
import ctypes

import pytest

from tests.cuda.helpers import block, cuda_has_started, has_context, keep_busy, on_another_thread, succeeds_in_a_fork

RELAXED = 2


@pytest.mark.parametrize(
    ("call", "starts_cuda", "makes_context"),
    [
        ("cuda.device_count()", False, False),
        ("cuda.memory_stats()", False, False),
        ("cuda.is_available()", True, False),
        ("cuda.get_device_properties(0)", True, False),
        ("cuda.current_device()", True, False),
        ("cuda.current_stream(0)", True, True),
        ("cuda.mem_get_info(0)", True, True),
    ],
)
def test_what_starts_cuda_and_what_makes_a_context(call, starts_cuda, makes_context):
    from torch import cuda

    eval(call, {"cuda": cuda})
    assert (cuda_has_started(), has_context(0)) == (starts_cuda, makes_context)
    assert succeeds_in_a_fork(lambda: block(1)) != starts_cuda


@pytest.mark.parametrize(
    ("call", "mode", "ruins"),
    [
        ("cuda.memory_stats(), cuda.memory_snapshot()", "global", False),
        ("driver.cuStreamIsCapturing(handle(capturing), out)", "global", False),
        ("event.query()", "global", True),
        ("event.query()", "relaxed", False),
        ("other.query()", "global", True),
        ("other.query()", "relaxed", False),
        ("cuda.default_stream().query()", "relaxed", False),
        ("capturing.query()", "relaxed", True),
        ("cuda.synchronize()", "relaxed", True),
    ],
)
def test_what_ruins_a_capture_from_another_thread(call, mode, ruins):
    from torch import cuda, ones

    tensor, other, capturing, event = ones(8, device="cuda"), cuda.Stream(), cuda.Stream(), cuda.Event()
    event.record()
    driver = ctypes.CDLL("libcuda.so.1")
    names = {"handle": lambda stream: ctypes.c_void_p(stream.cuda_stream), "out": ctypes.byref(ctypes.c_int())}
    names |= {"cuda": cuda, "driver": driver, "event": event, "other": other, "capturing": capturing}

    def intrude():
        cuda.set_device(0)
        if mode == "relaxed":
            driver.cuThreadExchangeStreamCaptureMode(ctypes.byref(ctypes.c_int(RELAXED)))
        with contextlib.suppress(RuntimeError):
            eval(call, names)

    ruined = False
    try:
        with cuda.graph(cuda.CUDAGraph(), stream=capturing):
            tensor * 2
            on_another_thread(intrude)
            tensor * 2
    except RuntimeError:
        ruined = True
    assert ruined == ruins


def test_a_stream_is_busy_until_its_work_is_done():
    import torch

    stream = torch.cuda.Stream()
    keep_busy(stream, 2)
    assert not stream.query()
    stream.synchronize()
    assert stream.query()


def test_small_copies_come_back():
    import torch

    assert torch.arange(3).cuda().tolist() == [0, 1, 2]
