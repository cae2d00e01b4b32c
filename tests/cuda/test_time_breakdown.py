"""Shares against timers, and each piece of advice against its effect. `benchmarks/step_shares.py` has the full runs."""

import inspect
import io
from dataclasses import replace

import pytest

import gpudash
from tests.clock import advance, skipping
from tests.cuda.helpers import block, keep_busy, part

pytestmark = pytest.mark.simulator(CUDASIM_DEVICES=1, USE_HUB_KERNELS="NO")


def in_real_time(workload, runner="plain", seconds=2.5):
    """The sampler runs five times as often as usual, so that a short run has enough samples."""
    from gpudash.sampling import sampler
    from tests.cuda import timed_loops

    sampler.SLOT_SECONDS = 0.02
    gpudash.start()
    timers, found = timed_loops.run(workload, runner, seconds), gpudash.time_breakdown()
    gpudash.stop()
    return timers, found


def workloads():
    from tests.cuda.timed_loops import WORKLOADS

    return WORKLOADS


def code_at(line):
    from tests.cuda import timed_loops

    assert line.filename == timed_loops.__file__
    return inspect.getsource(timed_loops).splitlines()[line.line - 1]


def assert_agrees(workload, timers, found):
    """On a busy machine the loop's own Python can be kept waiting for long, so the limit is left to other tests."""
    phase = found.phases[workload.phase]
    assert phase.share == pytest.approx(timers.share(workload.phase), abs=0.05 + phase.margin)
    assert sum(each.share for each in found.phases.values()) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("name", ["spinning loader", "launch-bound"])
def test_time_in_python_is_not_moved_to_the_next_call_of_torch(name):
    timers, found = in_real_time(workloads()[name])
    assert_agrees(workloads()[name], timers, found)


@pytest.mark.parametrize(
    ("runner", "function"),
    [
        pytest.param("Trainer", "transformers.trainer.get_batch_samples", marks=pytest.mark.since(transformers="4.46")),
        pytest.param("Lightning", "combined_loader.__next__", marks=pytest.mark.since(lightning="2")),
    ],
)
def test_under_a_library_the_line_comes_with_its_function(runner, function):
    workload = replace(workloads()["sleeping loader"], load_seconds=0.08)
    timers, found = in_real_time(workload, runner)
    assert_agrees(workload, timers, found)
    assert (found.limit, code_at(found.lines[0]).split(".")[0].strip()) == ("input", "trainer")
    assert found.lines[0].library_function.endswith(function)


def test_a_gpu_bound_loop_is_not_blamed_on_the_line_that_waits():
    _, found = in_real_time(replace(workloads()["GPU-bound"], gpu_seconds=0.4))
    waiting = max(found.lines, key=lambda line: line.share)
    assert (found.limit, found.advice, code_at(waiting).strip()) == ("gpu", None, "loss.item()")
    assert waiting.gpu_idle_share < 0.05
    assert waiting.label not in found.verdict


def test_reading_a_result_on_every_step_is_named_and_without_it_the_gpu_is_the_limit():
    workload = replace(workloads()["item on every step"], gpu_seconds=0.12, host_seconds=0.06)
    _, found = in_real_time(workload)
    waiting = max(found.lines, key=lambda line: line.share)
    assert (found.limit, code_at(waiting).strip()) == ("host", "loss.item()")
    assert f"at {waiting.label}. Read results" in found.advice
    _, mended = in_real_time(replace(workload, reads_result=False))
    assert mended.limit == "gpu"


def test_each_advice_on_workers_helps_and_leads_to_the_next():
    import time

    import torch

    from gpudash.sampling import sampler

    class Samples(torch.utils.data.Dataset):
        def __len__(self):
            return 16

        def __getitem__(self, index):
            time.sleep(0.06)
            return index

    def verdict(epochs, **options):
        gpudash.start()
        loader = torch.utils.data.DataLoader(Samples(), **options)
        for _ in range(epochs):
            for _ in loader:
                keep_busy(torch.cuda.current_stream(), 0.015)
                torch.cuda.synchronize()
                gpudash.end_step()
        found = gpudash.time_breakdown()
        gpudash.stop()
        return found

    sampler.SLOT_SECONDS = 0.01
    none, one = verdict(1), verdict(2, num_workers=1, persistent_workers=True)
    assert "num_workers=4" in none.advice
    assert "Raise num_workers" in one.advice
    restarting = verdict(3, num_workers=4, worker_init_fn=lambda _: time.sleep(0.4))
    assert "persistent_workers" in restarting.advice
    mended = verdict(4, num_workers=4, worker_init_fn=lambda _: time.sleep(0.4), persistent_workers=True)
    assert mended.gpu_idle_share < min(each.gpu_idle_share for each in (none, one, restarting))


class Loop:
    """Steps on a clock that only the test moves. The GPU works for as long as the host is in the forward pass."""

    def __init__(self):
        import torch

        class Model(torch.nn.Module):
            def forward(self, seconds):
                kept = block(200)
                keep_busy(torch.cuda.current_stream(), seconds)
                advance(seconds)
                return kept.numel()

        skipping.stop()
        self.model = Model()
        block(1)
        gpudash.start()

    def train(self, steps, *, load_seconds=0.0, save_every=0):
        import torch

        class Slow:
            def __reduce__(self):
                advance(0.6)
                return int, ()

        def batches():
            for step in range(1, steps + 1):
                with gpudash.mark("augment"):
                    advance(load_seconds / 2)
                advance(load_seconds / 2)
                yield step

        for step in batches():
            self.model(0.06)
            gpudash.end_step()
            if save_every and step % save_every == 0:
                torch.save(Slow(), io.BytesIO())


def test_shares_regions_shape_and_finding_of_a_loop_that_waits_for_a_generator():
    loop = Loop()
    loop.train(20, load_seconds=0.04)
    assert gpudash.time_breakdown().limit is None
    loop.train(280, load_seconds=0.04)
    found = gpudash.time_breakdown()
    shares = {name: (each.share, each.gpu_idle_share) for name, each in found.phases.items() if each.share}
    true = {"data": (0.4, 0.4), "forward": (0.6, 0), "augment": (0.2, 0.2)}
    assert shares == {name: pytest.approx(pair, abs=0.05) for name, pair in true.items()}
    assert (found.limit, found.phases["augment"].is_region) == ("input", True)
    assert {(each.phase, each.median_bytes >> 20) for each in found.shape} == {("data", 0), ("forward", 200)}
    assert [(each.kind, each.advice) for each in gpudash.findings()] == [("idle", found.advice)]
    assert part("findings") == []  # which the first release reads, and would refuse with a new kind in it
    assert {each.name for each in gpudash.history().plot_memory().data} >= {"Allocated", "Range within a step"}

    loop.train(120)
    assert gpudash.time_breakdown(last_seconds=7).limit == "gpu"
    assert gpudash.time_breakdown().limit == "input"


def test_checkpoints_are_named_and_fewer_of_them_leave_no_advice_and_no_finding():
    loop = Loop()
    loop.train(120, save_every=10)
    found = gpudash.time_breakdown()
    assert found.phases["checkpoint"].gpu_idle_share == pytest.approx(0.48, abs=0.05)
    assert (found.limit, found.advice[:15]) == ("host", "Save less often")
    gpudash.stop()
    gpudash.start()
    loop.train(200, save_every=100)
    assert (gpudash.time_breakdown().advice, gpudash.findings()) == (None, [])


def test_a_line_is_a_copy_or_a_wait_by_what_it_calls():
    from gpudash.analysis.steps.activities import ActivityReader

    def read(line):
        code = compile(line, "train.py", "eval")
        return ActivityReader(dict).read([(code, len(code.co_code) - 2)], {id(code)}, ())[:2]

    assert read("x.cuda()") == read("x.to(device)") == ("copy", "")
    assert read("print(torch.cuda.memory_allocated())") == read("x.float()") == ("other", "")
    assert read("x.to('cpu')") == read("f(x.item(), torch.cuda.x)") == read("float(x)") == ("other", "synchronizing")


def test_without_stream_samples_there_are_shares_and_no_verdict():
    loop = Loop()
    gpudash.start(sample_streams=False)
    loop.train(70, load_seconds=0.04)
    found = gpudash.time_breakdown()
    assert (found.limit, found.gpu_idle_share, found.phases["data"].gpu_idle_share) == (None, None, None)
    assert found.phases["data"].share > 0.2
    assert "streams" in found.phases["data"].missing["gpu_idle_share"]
