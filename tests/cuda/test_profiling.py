import contextlib
import json
import threading
import time

import pytest

import gpudash
from gpudash.sources.local import LocalSource
from tests.cuda.helpers import block, cuda_has_started, has_context, on_another_thread, part
from tests.support import send


def make_step():
    import torch

    weight = torch.ones(8, device="cuda", requires_grad=True)
    optimizer = torch.optim.SGD([weight])
    return lambda: ((weight * 2).sum().backward(), optimizer.step())


def steps_in(trace, folder):
    """Each backward pass begins with one `ones_like`."""
    trace.save(folder / "trace.json", overwrite=True)
    events = json.loads((folder / "trace.json").read_text())["traceEvents"]
    return sum(each.get("name") == "aten::ones_like" for each in events)


@contextlib.contextmanager
def training_on_a_thread():
    step, stop = make_step(), threading.Event()

    def train():
        while not stop.wait(0.01):
            step()

    (thread := threading.Thread(target=train)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def test_a_capture_is_what_its_file_gives_and_has_kernels_or_a_reason(tmp_path):
    step = make_step()
    with gpudash.profile() as trace:
        step()
        with pytest.raises(gpudash.UnavailableError, match="not ready"):
            trace.kernels()
    assert steps_in(trace, tmp_path) == 1
    assert gpudash.load_trace(tmp_path / "trace.json").to_dict() | {"name": trace.name} == trace.to_dict()
    assert trace.kernels() or "CUPTI" in trace.verdict
    assert gpudash.last_trace().name == trace.name


def test_an_error_comes_out_unchanged_and_the_trace_is_kept(tmp_path):
    step = make_step()
    with pytest.raises(KeyError, match="mine"), gpudash.profile() as trace:
        {step(): 1}["mine"]
    assert steps_in(trace, tmp_path) == 1


@pytest.mark.simulator
def test_a_capture_makes_no_context():
    with gpudash.profile() as trace:
        pass
    assert "has not used CUDA" in trace.verdict
    assert not (cuda_has_started() and has_context(0))
    block(1, "cuda:1")
    with gpudash.profile():
        pass
    assert not has_context(0)


def test_it_is_refused_beside_another_profiler_and_during_a_graph_capture():
    import torch

    source, tensor = LocalSource(), block(1)
    warming_up = torch.profiler.profile(schedule=torch.profiler.schedule(wait=0, warmup=5, active=1))
    for busy, reason in (
        (torch.profiler.profile(), "Another profiler"),
        (warming_up, "Another profiler"),
        (torch.cuda.graph(graph := torch.cuda.CUDAGraph()), "graph is being captured"),
    ):
        with busy:
            tensor + 1
            with pytest.raises(gpudash.UnavailableError, match=reason), gpudash.profile():
                pass
            with pytest.raises(gpudash.UnavailableError, match=reason):
                send(source, {"do": "capture", "steps": 1})
    graph.replay()
    with gpudash.profile():
        pass


def test_the_next_steps_of_a_running_loop(tmp_path):
    with training_on_a_thread():
        assert [steps_in(gpudash.profile_steps(count), tmp_path) for count in (3, 1)] == [3, 1]
    with pytest.raises(gpudash.UnavailableError, match="did not come"):
        gpudash.profile_steps(timeout_seconds=0.2)
    with pytest.raises(gpudash.InvalidArgumentError, match="1 to 100"):
        gpudash.profile_steps(0)


def test_an_ordered_capture_gives_way_to_the_programs_own_profiler():
    import torch

    source, step = LocalSource(), make_step()
    send(source, {"do": "capture", "steps": 50})
    step(), step()
    with torch.profiler.profile() as own:
        step()
    assert sum(event.name == "aten::ones_like" for event in own.events()) == 1
    assert "profiler of its own" in gpudash.last_trace().warnings[-1]


def test_a_capture_ends_with_its_thread_or_a_cancel_and_the_next_one_works():
    source, step = LocalSource(), make_step()
    send(source, {"do": "capture", "steps": 50})
    on_another_thread(lambda: (step(), step()))
    kept = gpudash.last_trace()
    assert "Its thread ended." in kept.warnings
    time.sleep(1)  # a trace is named by the second
    send(source, {"do": "capture", "steps": 50})
    step()
    assert part("kernel_capture").state == "capturing"
    send(source, {"do": "cancel_capture"})
    step()
    assert (part("kernel_capture").state, gpudash.last_trace().name) == ("idle", kept.name)


def test_an_ordered_capture_gives_way_to_profile(tmp_path):
    source, step = LocalSource(), make_step()
    send(source, {"do": "capture", "steps": 50})
    step(), step()
    with gpudash.profile() as trace:
        step()
    assert steps_in(trace, tmp_path) == 1


def test_a_trace_that_cannot_be_saved_says_so_and_hides_no_error(monkeypatch, tmp_path):
    step = make_step()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "gone"))
    with pytest.raises(KeyError, match="mine"), gpudash.profile() as trace:
        {step(): 1}["mine"]
    with pytest.raises(gpudash.UnavailableError, match="could not be saved"):
        trace.kernels()


def test_stopping_during_another_threads_capture_breaks_no_step():
    from torch.optim.optimizer import register_optimizer_step_post_hook

    source, step, later_hook_calls = LocalSource(), make_step(), []
    send(source, {"do": "capture", "steps": 50})
    register_optimizer_step_post_hook(lambda *_: later_hook_calls.append(1))
    on_another_thread(lambda: (step(), on_another_thread(gpudash.stop), step(), step()))
    assert len(later_hook_calls) == 3
