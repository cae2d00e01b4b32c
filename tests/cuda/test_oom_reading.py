"""Which OOM is reported, when its frames and the heap are read, and what is left to read by then."""

import contextlib
import cProfile
import gc
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import gpudash
from gpudash.holdings.scan import HeapSearch
from gpudash.sampling import lifecycle
from tests.cuda.helpers import block, part
from tests.cuda.oom_helpers import layers, mib, report_of, rows
from tests.support import MIB, eventually

pytestmark = [pytest.mark.simulator(CUDASIM_MEMORY_MIB=2048), pytest.mark.usefixtures("unhurried_search")]


def test_a_request_larger_than_any_gpu_replaces_the_earlier_report():
    """pytorch#145369"""
    report_of(block, 1900)
    report = report_of(block, 1 << 41)
    assert (report.cause, report.requested_bytes, report.advice[0].changes) == (
        "capacity",
        1 << 60,
        {"check_shape": True},
    )
    assert "more than 1 EiB" in repr(report)


def test_a_caught_oom_is_searched_only_on_request_and_says_if_its_frames_are_gone(monkeypatch):
    import torch

    searches, running = [], HeapSearch.running
    monkeypatch.setattr(HeapSearch, "running", lambda search: searches.append(1) or running(search))
    gpudash.start()
    gc.disable()
    model, batch = layers(4), rows(500)
    watched = weakref.ref(model), weakref.ref(batch)
    with contextlib.suppress(torch.OutOfMemoryError):
        model(batch)
    del model, batch
    published = eventually(lambda: part("oom"))
    assert (searches, [each() for each in watched]) == ([], [None, None])
    assert (published.module, mib(published.bytes_by_use)) == ("2", {"parameters": 64})
    report = gpudash.last_oom()
    assert ("activations" in report.bytes_by_use, "frames were gone" in report.note) == (False, True)
    assert (gpudash.last_oom(), searches, {each.is_enough for each in report.advice}) == (report, [1], {None})


def test_with_no_sampler_it_is_read_from_the_stored_error_and_a_later_sampler_shows_it(tmp_path):
    import torch

    model = layers(4)
    with pytest.raises(torch.OutOfMemoryError) as caught:
        model(rows(500))
    sys.last_value = caught.value
    report = gpudash.last_oom()
    assert (report.phase, report.module, report.requested_bytes, report.time) == ("forward", "2", 500 * MIB, None)
    assert (report.bytes_by_use["parameters"], report.bytes_by_use["activations"]) == (64 * MIB, 1500 * MIB)
    assert "batch_size" in report.advice[0].changes
    with gpudash.record(tmp_path / "run.gpudash"):
        assert eventually(lambda: part("oom")).advice == report.advice
    with contextlib.suppress(torch.OutOfMemoryError):
        block(3000)
    with pytest.raises(gpudash.SamplerNotRunningError):  # the report is no longer of the last OOM
        gpudash.last_oom()


@pytest.mark.parametrize("watcher", ["profiler", "tracer"])
def test_under_a_profiler_or_a_tracer_no_variable_is_kept_alive(watcher):
    import torch

    def recover(model):
        batch = rows(500)
        watched = weakref.ref(batch)
        with contextlib.suppress(torch.OutOfMemoryError):
            model(batch)
        del batch
        return watched()

    gpudash.start()
    model = layers(4)
    cProfile.Profile().enable() if watcher == "profiler" else sys.settrace(lambda *_: None)
    assert recover(model) is None
    report = report_of(model, rows(501))
    assert (report.module, mib(report.bytes_by_use)) == ("2", {"parameters": 64, "activations": 1503})


def test_what_ran_after_the_failure_is_not_reported_as_in_force():
    import torch

    gpudash.start()
    model = layers(4)
    with contextlib.suppress(torch.OutOfMemoryError):
        model(rows(500))
    with torch.autocast("cuda", torch.bfloat16):
        _outputs = model(rows(1))
    assert gpudash.last_oom().in_force.autocast is False


def test_with_no_sampler_each_stored_error_is_read_and_later_tensors_are_not_counted():
    import torch

    model = layers(1)
    for size in range(1000, 1005):
        sys.last_value = None  # so that the next can get its id
        try:
            model(rows(size))
        except torch.OutOfMemoryError as error:
            sys.last_value = error
        _later = block(300 if size % 2 else 0)
        report = gpudash.last_oom()
        assert abs(report.requested_bytes / MIB - size) <= 1
        assert sum(report.bytes_by_use.values()) == pytest.approx((size + 16) * MIB, rel=0.02)
        del _later


def test_of_several_failures_in_a_pool_the_one_that_ends_the_program_is_reported():
    import torch

    gpudash.start()
    with ThreadPoolExecutor(1) as pool:
        futures = [pool.submit(block, size) for size in (3000, 3100, 3200)]
    with pytest.raises(torch.OutOfMemoryError) as caught:
        futures[0].result()
    assert lifecycle.require().ooms.explain_if_uncaught(caught.value).requested_bytes == 3000 * MIB


def test_a_custom_function_that_failed_is_read_although_its_node_is_gone():
    import torch

    class Widen(torch.autograd.Function):
        @staticmethod
        def forward(context, inputs):
            context.kept = rows(100)
            return inputs.repeat(3000, 1)

    report = report_of(Widen.apply, layers(1)(rows(1)))
    assert report.bytes_by_use["activations"] >= 100 * MIB
