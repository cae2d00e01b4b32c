import contextlib
import ctypes
import sys

import pytest

import gpudash
from gpudash.backend.torch import allocator
from tests.clock import advance
from tests.cuda.allocators import run_out_of_memory_in_cpp
from tests.cuda.helpers import block, cuda_has_started, part
from tests.support import MIB, eventually


def fail(mib):
    import torch

    with pytest.raises(torch.OutOfMemoryError) as caught:
        block(mib)
    return str(caught.value)


def known_sum(breakdown):
    return sum(each.size_bytes or 0 for each in breakdown.parts)


@pytest.mark.simulator
@pytest.mark.before_torch
def test_the_very_first_cuda_call_is_caught_and_its_error_is_untouched():
    with pytest.raises(gpudash.SamplerNotRunningError):
        gpudash.last_oom()
    gpudash.start()
    assert (gpudash.last_oom(), cuda_has_started()) == (None, False)
    watched = fail(9000)
    report = gpudash.last_oom()
    assert (report.cause, report.requested_bytes, known_sum(report.breakdown)) == ("capacity", 9000 * MIB, 8192 * MIB)
    assert report.line.startswith("helpers.py:")
    assert "torch.empty(mib * MIB" in report.line
    assert "would not fit even" in report.advice[0].text
    gpudash.stop()
    assert fail(9000) == watched


@pytest.mark.simulator
def test_the_state_is_that_before_the_stack_unwinds():
    import torch

    def greedy():
        return [block(3000) for _ in range(3)]

    gpudash.start()
    with gpudash.record_allocations(), contextlib.suppress(torch.OutOfMemoryError):
        greedy()
    report = gpudash.last_oom()
    assert (torch.cuda.memory_allocated(), report.breakdown["tensors"].size_bytes) == (0, 6000 * MIB)
    assert report.snapshot().call_sites(search="greedy")[0].requested_bytes == 6000 * MIB
    assert [each.cause for each in report.snapshot().ooms()] == ["capacity"]


@pytest.mark.simulator(CUDASIM_OTHERS_MIB=5000)
def test_other_processes_and_the_memory_fraction_are_told_apart():
    gpudash.start()
    fail(4000)
    assert (gpudash.last_oom().cause, gpudash.last_oom().breakdown["other processes"].size_bytes) == (
        "other_processes",
        5000 * MIB,
    )
    gpudash.settings["allocator.memory_fraction"] = 0.125
    fail(2000)
    [advice] = gpudash.last_oom().advice
    assert gpudash.last_oom().cause == "memory_fraction"
    gpudash.settings[advice.setting] = advice.value
    block(2000)


@pytest.mark.simulator(CUDASIM_OTHERS_MIB=5000, CUDASIM_NVML="hostpid")
def test_where_this_process_cannot_be_told_the_parts_say_so_and_still_add_up():
    """nvtop#149"""
    gpudash.start()
    fail(4000)
    assert "not certain" in gpudash.last_oom().explanation
    found = gpudash.breakdown()
    assert (found["other processes"].size_bytes, found["outside or other"].size_bytes) == (None, 5400 * MIB)
    assert known_sum(found) == found.total_bytes


@pytest.mark.simulator(CUDASIM_NVML="mismatch")
def test_without_nvml_the_allocators_parts_and_the_oom_remain():
    import torch

    gpudash.start()
    kept = block(5000)
    found = gpudash.breakdown()
    assert (found.total_bytes, found["free"].basis, found["tensors"].size_bytes) == (None, "unknown", kept.numel())
    if torch.__version__ >= "2.14":  # an older one needs NVML to report an OOM, and fails an assertion of its own
        fail(5000)
        assert gpudash.last_oom().cause == "capacity"


@pytest.mark.simulator
def test_a_thousand_caught_ooms_take_few_snapshots_and_the_last_is_right():

    gpudash.start()
    snapshots, take = [], allocator.take_snapshot
    allocator.take_snapshot = lambda **options: snapshots.append(1) or take(**options)
    for _ in range(1000):
        fail(9000)
    assert (gpudash.last_oom().count, len(snapshots)) == (1000, 1)
    for size in range(9002, 11002, 2):
        fail(size)
    assert (gpudash.last_oom().requested_bytes, gpudash.last_oom().cause) == (11000 * MIB, "capacity")
    assert len(snapshots) < 60
    eventually(lambda: part("oom").requested_bytes == 11000 * MIB)


@pytest.mark.simulator
def test_an_oom_in_backward_names_the_line_that_called_it():
    import torch

    gpudash.start()
    loss = torch.ones(1200 * MIB, device="cuda", requires_grad=True).mean()
    with pytest.raises(torch.OutOfMemoryError):
        loss.backward()
    assert gpudash.last_oom().line.endswith("loss.backward()")


@pytest.mark.simulator(CUDASIM_OTHERS_MIB=700)
def test_every_kind_of_part_adds_up_to_the_drivers_figure():
    import torch

    assert (gpudash.breakdown()["other processes"].size_bytes, cuda_has_started()) == (700 * MIB, False)
    graph, odd = torch.cuda.CUDAGraph(), torch.empty(3, dtype=torch.uint8, device="cuda")
    with torch.cuda.graph(graph):
        block(30)
    block(64)
    found = gpudash.breakdown()
    sizes = {each.name: each.size_bytes for each in found.parts}
    assert sizes["tensors"] + sizes["rounding"] == torch.cuda.memory_allocated() > odd.numel()
    assert [sizes[name] // MIB for name in ("cached, releasable", "private pools", "outside the allocator")] == [
        64,
        30,
        400,
    ]
    assert (known_sum(found), known_sum(found) - sizes["free"]) == (found.total_bytes, gpudash.telemetry().used_bytes)
    assert not ctypes.CDLL(None).cudasim_has_context(1)


def cause_with_small_gaps(segments):
    """Each segment is left with 20 MiB free."""
    gpudash.start()
    kept = []
    for _ in range(segments):
        block(700)
        kept.append(block(680))
    fail(segments * 20)
    return gpudash.last_oom()


@pytest.mark.simulator(CUDASIM_MEMORY_MIB=7420)
def test_small_gaps_in_a_full_gpu_are_not_the_cause():
    report = cause_with_small_gaps(10)
    assert (report.cause, report.advice[-1].setting) == ("capacity", "allocator.expandable_segments")
    assert "97% of all that could be had" in report.explanation


@pytest.mark.simulator(CUDASIM_MEMORY_MIB=7420, CUDASIM_OTHERS_MIB=4200)
def test_nor_do_they_hide_another_process():
    assert cause_with_small_gaps(4).cause == "other_processes"


@pytest.mark.simulator(CUDASIM_UNOWNED_MIB=127)
def test_what_no_process_owns_is_blamed_on_no_process():
    gpudash.start()
    kept = block(7600)
    fail(100)
    report = gpudash.last_oom()
    assert (report.cause, known_sum(report.breakdown)) == ("capacity", 8192 * MIB)
    for found in (report.breakdown, gpudash.breakdown()):
        assert (found["other processes"].size_bytes, found["unowned"].size_bytes) == (0, 127 * MIB)
    assert report.breakdown["tensors"].size_bytes == kept.numel()


@pytest.mark.simulator(CUDASIM_UNOWNED_MIB=127, CUDASIM_OTHERS_MIB=200)
def test_others_are_blamed_only_if_their_own_share_would_have_been_enough():
    gpudash.start()
    _kept = block(7400)  # which leaves 65 MiB
    fail(260)
    assert (gpudash.last_oom().cause, "held 200.0 MiB" in gpudash.last_oom().explanation) == ("other_processes", True)
    fail(300)
    assert (gpudash.last_oom().cause, "lacked 35.0 MiB" in gpudash.last_oom().explanation) == ("capacity", True)


@pytest.mark.simulator(CUDASIM_UNOWNED_MIB=5000)
def test_gigabytes_that_no_listed_process_owns_are_probably_another_containers():
    gpudash.start()
    fail(4000)
    assert (gpudash.last_oom().cause, "not certain" in gpudash.last_oom().explanation) == ("other_processes", True)


def test_an_oom_that_a_library_catches_in_cpp_is_only_counted():
    gpudash.start()
    gpudash.publish()
    block(1)
    run_out_of_memory_in_cpp()
    advance(2)
    assert (gpudash.memory().oom_count, gpudash.last_oom(), part("oom"), gpudash.history().marks) == (1, None, None, ())
    assert part(f"ooms/{gpudash.devices()[0].key}") == gpudash.jobs()[0].oom_count == 0
    fail(1 << 21)
    run_out_of_memory_in_cpp()
    advance(2)
    assert (gpudash.last_oom().requested_bytes, gpudash.memory().oom_count) == ((1 << 21) * MIB, 3)
    assert [mark.text for mark in gpudash.history().marks] == ["Out of memory"]


def test_an_oom_that_torchscript_wraps_is_reported_once_it_goes_uncaught():
    import torch

    gpudash.start()
    script = torch.jit.CompilationUnit("def grow(x):\n    return x.repeat(1 << 40)\n")
    with pytest.raises(RuntimeError, match="TorchScript") as caught:
        script.grow(torch.ones(1, device="cuda"))
    sys.last_value = caught.value
    assert gpudash.last_oom().requested_bytes == 4 << 40
