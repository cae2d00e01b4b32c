import ctypes

import pytest

import gpudash
from tests.cuda.helpers import block, let_every_job_run
from tests.support import MIB, eventually, is_older

TORCH_NAMES = {
    "allocated_bytes": "allocated_bytes.all.current",
    "requested_bytes": "requested_bytes.all.current",
    "active_bytes": "active_bytes.all.current",
    "reserved_bytes": "reserved_bytes.all.current",
    "peak_allocated_bytes": "allocated_bytes.all.peak",
    "peak_reserved_bytes": "reserved_bytes.all.peak",
    "small_pool_allocated_bytes": "allocated_bytes.small_pool.current",
    "large_pool_reserved_bytes": "reserved_bytes.large_pool.current",
    "retry_count": "num_alloc_retries",
    "oom_count": "num_ooms",
    "cuda_malloc_count": "num_device_alloc",
    "cuda_free_count": "num_device_free",
}


def run_out_of_memory():
    import torch

    with pytest.raises(torch.OutOfMemoryError):
        block(1 << 20)


def highest_allocated():
    return max(gpudash.history().curves["allocated_bytes"].maximum)


def test_counters_are_torchs_own():
    import torch

    block(300)
    run_out_of_memory()
    kept = [block(40), torch.empty(1001, dtype=torch.uint8, device="cuda"), torch.empty(MIB).pin_memory()]
    memory, stats = gpudash.memory(), torch.cuda.memory_stats()
    assert {name: getattr(memory, name) for name in TORCH_NAMES} == {
        name: stats[key] for name, key in TORCH_NAMES.items()
    }
    assert (memory.requested_bytes, memory.oom_count) == (40 * MIB + 1001, 1)
    if is_older("torch", "2.7"):
        assert memory.missing == {"pinned_host_bytes": "it needs torch 2.7 or newer"}
    else:
        assert memory.pinned_host_bytes >= kept[-1].nbytes
        assert not memory.missing


def test_before_cuda_starts_there_is_a_reason_and_no_zero():
    import torch  # noqa: F401

    memory = gpudash.memory()
    assert memory.allocated_bytes is None
    assert memory.missing["allocated_bytes"] == "this process has not used CUDA yet"


@pytest.mark.environment(PYTORCH_CUDA_ALLOC_CONF="backend:cudaMallocAsync")
def test_cuda_malloc_async_gives_what_it_has_and_a_reason_for_the_rest():
    gpudash.start()
    kept = block(64)
    let_every_job_run()
    memory = gpudash.memory()
    assert memory.allocated_bytes == highest_allocated() == kept.numel()
    assert memory.oom_count is None
    assert "cudaMallocAsync" in memory.missing["oom_count"]
    assert "cudaMallocAsync" in gpudash.streams()[0].missing["reserved_bytes"]


def test_a_new_peak_between_samples_is_caught_also_after_the_user_resets_peaks():
    import torch

    block(1)
    gpudash.start()
    let_every_job_run()
    block(700)
    eventually(lambda: highest_allocated() == 700 * MIB)
    assert torch.cuda.max_memory_allocated() == 700 * MIB
    torch.cuda.reset_peak_memory_stats()
    block(300)
    eventually(lambda: 300 * MIB in gpudash.history().curves["allocated_bytes"].maximum)


def test_a_peak_from_before_the_sampler_is_not_drawn_as_new():
    block(700)
    gpudash.start()
    let_every_job_run()
    assert highest_allocated() == 0
    assert gpudash.history().curves["peak_allocated_bytes"].maximum[-1] == 700 * MIB


def test_a_stall_breaks_the_line():
    block(1)
    gpudash.start()
    let_every_job_run()
    ctypes.PyDLL(None).sleep(3)  # holds the GIL
    eventually(lambda: None in gpudash.history().curves["allocated_bytes"].maximum)


def test_an_oom_leaves_a_mark():
    gpudash.start()
    let_every_job_run()
    run_out_of_memory()
    [mark] = eventually(lambda: gpudash.history().marks)
    assert (mark.kind, mark.text) == ("oom", "Out of memory")
