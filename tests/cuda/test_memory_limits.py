"""`measure()` with limits, as a test would use it."""

import re

import pytest

import gpudash
from tests.cuda.helpers import block
from tests.support import MIB

kept = []


def step(*, leaks):
    import torch

    activations = torch.empty(100 * MIB, dtype=torch.uint8, device="cuda")
    loss = torch.empty(4 * MIB, dtype=torch.uint8, device="cuda")
    if leaks:
        kept.append(loss)
    del activations


def complaint(work, **limits):
    with pytest.raises(gpudash.MemoryLimitError) as raised, gpudash.measure(**limits):
        work()
    return re.sub(r"(?<=py:)\d+", lambda line: str(int(line[0]) - step.__code__.co_firstlineno), str(raised.value))


def test_a_broken_limit_names_the_lines_and_a_kept_one_passes():
    with gpudash.measure(max_peak_bytes=0, max_change_bytes=0):
        pass
    kept.append(block(20))
    with gpudash.measure(max_peak_bytes=124 * MIB, max_change_bytes=0):
        step(leaks=False)
    assert complaint(lambda: step(leaks=False), max_peak_bytes=120 * MIB).splitlines() == [
        "cuda:0 peaked at 124.0 MiB, which is 4.0 MiB over the limit of 120.0 MiB.",
        "    20.0 MiB from before the block",
        "   100.0 MiB in 1 allocation at test_memory_limits.py:3 step",
        "     4.0 MiB in 1 allocation at test_memory_limits.py:4 step",
    ]
    with gpudash.record_allocations():  # what this history has from before the block is not blamed
        step(leaks=True)
        lines = complaint(lambda: [step(leaks=True) for _ in range(10)], max_change_bytes=0).splitlines()
    assert lines[1:] == ["    40.0 MiB in 10 allocations at test_memory_limits.py:4 step"]


def test_a_buffer_that_is_replaced_is_set_against_the_one_that_was_freed():
    kept.append(block(100))
    lines = complaint(lambda: (kept.clear(), kept.extend([block(100), block(1)])), max_change_bytes=0).splitlines()
    assert lines[-1] == "  -100.0 MiB that was there before, and was freed"


@pytest.mark.gpus(2)
def test_a_leak_on_a_gpu_that_needed_less_is_found_too():
    assert "on cuda:1" in complaint(lambda: (block(500), kept.append(block(2, "cuda:1"))), max_change_bytes=0)


def test_the_blocks_own_error_wins_and_a_bad_limit_is_refused():
    with pytest.raises(KeyError), gpudash.measure(max_peak_bytes=1):
        raise KeyError(block(1).numel())
    for bad in ("2 GiB", float("nan"), True):
        with pytest.raises(gpudash.InvalidArgumentError, match="max_peak_bytes takes a number of bytes"):
            gpudash.measure(max_peak_bytes=bad)


@pytest.mark.environment(PYTORCH_CUDA_ALLOC_CONF="backend:cudaMallocAsync")
def test_a_peak_that_cannot_be_had_does_not_pass():
    block(500)
    with pytest.raises(gpudash.UnavailableError, match="cannot be checked"), gpudash.measure(max_peak_bytes=MIB):
        block(100)
    assert "cannot be named" in complaint(lambda: block(600), max_peak_bytes=MIB)
