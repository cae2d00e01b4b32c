import functools

import pytest

import gpudash
from gpudash.backend.torch import allocator
from tests.cuda.helpers import block
from tests.support import MIB


def test_a_spike_below_an_earlier_peak_is_exact_and_no_counter_is_reset():
    import torch

    block(900)
    before = block(10)
    with gpudash.measure() as measured:
        assert (measured.peak_bytes, measured.missing["peak_bytes"]) == (None, "the block has not ended")
        block(600)
        with gpudash.measure("cuda:0") as inner:
            del before
            kept = block(30)
    assert (measured.peak_bytes, measured.peak_increase_bytes, measured.change_bytes) == (
        610 * MIB,
        600 * MIB,
        20 * MIB,
    )
    assert inner.to_dict()["peak_bytes"] == kept.numel()
    assert "610.0 MiB" in repr(measured)
    assert (torch.cuda.max_memory_allocated(), torch._C._cuda_isHistoryEnabled()) == (900 * MIB, False)


@pytest.mark.parametrize(
    "settings",
    [{}, {"expandable_segments": True}, {"max_split_size_mb": 32, "roundup_power2_divisions": 4}],
    ids=["default", "expandable", "unsplit and rounded"],
)
def test_it_agrees_with_torchs_own_counter_to_the_byte(settings):
    import torch

    from tests.cuda import workloads

    gpudash.settings.update({f"allocator.{name}": value for name, value in settings.items()})
    older = [torch.empty(size, device="cuda") for size in (100, 3_000_001, 5_000_001)]
    at_random = functools.partial(workloads.at_random, streams=2, pends=True, empties=True)
    for seed in range(3):
        torch.cuda.reset_peak_memory_stats()
        start = torch.cuda.memory_allocated()
        with gpudash.measure() as measured:
            older.pop()
            at_random(seed)
        assert measured.peak_bytes == torch.cuda.max_memory_allocated()
        assert measured.change_bytes == torch.cuda.memory_allocated() - start < 0


@pytest.mark.gpus(2)
def test_it_starts_no_cuda_picks_the_gpu_that_was_used_and_survives_an_error():
    import torch

    with gpudash.measure() as idle:
        pass
    assert (idle.peak_bytes, torch.cuda.is_initialized()) == (None, False)

    def fail():
        block(20), block(50, "cuda:1")
        raise KeyError

    with pytest.raises(KeyError), gpudash.measure() as measured:
        fail()
    assert (measured.device, measured.peak_bytes, measured.change_bytes) == (1, 50 * MIB, 0)


def test_an_allocation_that_slips_in_before_the_last_snapshot_does_not_hide_the_spike(monkeypatch):
    take, strays = allocator.take_snapshot, [1]

    def after_another_threads_allocation(*, with_history):
        while with_history and strays:
            block(strays.pop())
        return take(with_history=with_history)

    block(900)
    monkeypatch.setattr(allocator, "take_snapshot", after_another_threads_allocation)
    with gpudash.measure() as measured:
        block(600)
    assert (measured.peak_bytes, strays) == (600 * MIB, [])


def test_a_history_that_is_too_short_gives_a_peak_only_where_torchs_counter_has_it():
    import torch

    block(100)
    torch.cuda.memory._record_memory_history(stacks="python", max_entries=5)
    for mib, peak in [(2, None), (20, 180 * MIB)]:
        with gpudash.measure() as measured:
            [block(mib) for _ in range(9)]
        assert (measured.peak_bytes, measured.change_bytes) == (peak, 0)
    assert "does not keep all" in measured.missing["peak_requested_increase_bytes"]
    assert torch._C._cuda_isHistoryEnabled()
