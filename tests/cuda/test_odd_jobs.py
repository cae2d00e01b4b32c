"""The first rule as one test: a job does the same whether or not it is watched.

Each job runs twice, in forks of the test's process. Where it calls `pause()`, the sampler does all that it ever does.
"""

import contextlib
import json
import multiprocessing
import os
import re
import signal
import sys
import threading
import traceback
import warnings

import pytest

import gpudash
from gpudash.sampling import lifecycle
from tests.browser.servers import free_port
from tests.clock import advance
from tests.cuda.allocators import python_allocator, swap_allocator
from tests.cuda.helpers import block, has_context, keep_busy

_HANG_SECONDS = 60


def pause():
    advance(5)


def compiled(function, graphs, **options):
    import torch

    return torch.compile(function, backend=lambda graph, _: graphs.append(graph.code) or graph, **options)


def second_gpu_only(_):
    import torch

    torch.cuda.set_device(1)
    pause()  # before any stream is used
    kept = block(8)
    keep_busy(torch.cuda.Stream(), 0.1)
    pause()
    print(kept.device)


def cuda_started_and_no_gpu_used(_):
    import torch

    torch.cuda.init()
    pause()


def python_backed_pool(_):
    import torch

    block(1)
    pause()
    pool = torch.cuda.MemPool(python_allocator(seconds_per_call=0.25))
    with torch.cuda.use_mem_pool(pool):
        kept = [block(30), block(30)]
    pause()
    print(len(kept))
    kept.clear()
    del pool
    torch.cuda.empty_cache()


def swapped_allocator(_):
    pause()
    swap_allocator()
    kept = block(8)
    pause()
    print(kept.numel())


def graph_capture(_):
    import torch

    tensor, graph = torch.ones(8, device="cuda"), torch.cuda.CUDAGraph()
    pause()
    with torch.cuda.graph(graph):
        tensor * 2
        pause()
        tensor * 2
    graph.replay()
    for _ in range(10):
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            tensor * 2
            advance(0.3)


def compiled_code(graphs):
    import torch

    @gpudash.mark("decorated")
    def inner(x):
        return x.cos()

    def whole(x):
        with gpudash.mark("block"):
            return inner(x.sin()) + 1

    @torch.compiler.disable(recursive=False)  # so Dynamo still looks at each function that the OOM calls
    def run_out():
        with contextlib.suppress(torch.OutOfMemoryError):
            torch.empty(1 << 40, device="cuda")

    def broken(x):
        x = x * 2
        with gpudash.mark("around a break"):
            print("a graph break")
        run_out()
        return x

    for function, options in ((whole, {"fullgraph": True}), (inner, {"fullgraph": True}), (broken, {})):
        function = compiled(function, graphs, **options)  # noqa: PLW2901
        for _ in range(2):
            function(torch.ones(2, device="cuda"))
            advance(1)
    print(dict(torch._dynamo.utils.counters["graph_break"]), torch._dynamo.utils.counters["stats"])
    assert "sin" in graphs[0]
    assert "cos" in graphs[0]


def blocked_signals(_):
    block(1)
    pause()
    for number in (signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP):
        signal.pthread_sigmask(signal.SIG_BLOCK, [number])
        os.kill(os.getpid(), number)
        advance(1)
        print("saved, and then got", signal.sigwait([number]))


def forks(_):
    warnings.simplefilter("always")
    warnings.showwarning = lambda message, *_: print(str(message).replace(str(os.getpid()), "PID"))
    pause()
    child = multiprocessing.get_context("fork").Process(target=lambda: print(block(1).numel(), flush=True))
    child.start()
    child.join()
    print(child.exitcode, block(2).numel())


def waits_for_its_threads(_):
    block(1)
    threading.Thread(target=print, args=["from a thread"]).start()
    pause()
    for thread in threading.enumerate():
        if thread is not threading.current_thread():
            thread.join()
    print(threading.active_count())


def runs_out_of_memory(_):
    import torch

    with contextlib.suppress(torch.OutOfMemoryError):
        block(9000)
    pause()
    block(9000)


JOBS = [
    second_gpu_only,
    cuda_started_and_no_gpu_used,
    python_backed_pool,
    swapped_allocator,
    graph_capture,
    compiled_code,
    blocked_signals,
    forks,
    waits_for_its_threads,
    runs_out_of_memory,
]


def state_after(job):
    import torch

    graphs, state = [], {}
    try:
        job(graphs)
    except torch.OutOfMemoryError as error:
        state["error"] = str(error).partition(" Including")[0].partition(" Process")[0]
    for index in range(2):
        state[f"context {index}"] = has_context(index)
        with contextlib.suppress(RuntimeError):  # a swapped allocator has none
            state[f"counters {index}"] = torch.cuda.memory_stats(index)
    return state | {"graphs": graphs}


def run_in_a_fork(job, folder, *, is_watched):
    folder.mkdir()
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        output = re.sub(r"(?m)^\[?[WE]\d{4} [\d:.]+|0x\w+", "", (folder / "output").read_text())  # times, addresses
        assert (folder / "state").exists(), f"exit status {status}: {output}"
        return json.loads((folder / "state").read_text()) | {"output": output, "exit": status}
    try:
        sys.stdout = sys.stderr = (folder / "output").open("w", buffering=1)
        for descriptor in (1, 2):
            os.dup2(sys.stdout.fileno(), descriptor)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)  # a handler in Python could not end a deadlock
        signal.alarm(_HANG_SECONDS)
        if is_watched:
            gpudash.record(folder / "run"), gpudash.publish(), gpudash.serve_metrics(free_port())
        state = state_after(job)
        if is_watched:
            assert not [each for each in lifecycle.require().history.parts()["notices"] if "failed" in each.text]
        (folder / "state").write_text(json.dumps(state))
        lifecycle.at_exit()
        os._exit("error" in state)
    finally:
        traceback.print_exc()
        os._exit(2)


@pytest.mark.simulator
@pytest.mark.parametrize("job", JOBS)
def test_a_job_does_the_same_watched_and_unwatched(job, tmp_path):
    unwatched = run_in_a_fork(job, tmp_path / "unwatched", is_watched=False)
    assert unwatched["exit"] == (job is runs_out_of_memory)
    for aspect, value in run_in_a_fork(job, tmp_path / "watched", is_watched=True).items():
        assert value == unwatched.pop(aspect), aspect
    assert not unwatched


@pytest.mark.parametrize("has_a_break", [False, True])
def test_compiled_code_has_the_same_graphs_with_regions_as_without(has_a_break):
    import torch

    def operations_with(region, decorator):
        def step(x):
            @decorator("nested")
            def inner(y):
                return y.tanh()

            x = inner(x)
            with region("step"):
                y = x.sin().cos()
                if has_a_break:
                    print(end="")
                return y.exp() + 1

        graphs = []
        torch._dynamo.reset()
        compiled(step, graphs, fullgraph=not has_a_break)(torch.ones(2, device="cuda"))
        return [re.findall(r"\.(tanh|sin|cos|exp)\(", each) for each in graphs]

    gpudash.start()
    plain = operations_with(lambda _: contextlib.nullcontext(), lambda _: lambda function: function)
    assert operations_with(gpudash.mark, gpudash.mark) == plain
    assert len(plain) == 1 + has_a_break


def test_decorated_functions_do_not_share_one_recompile_limit():
    import torch

    graphs = []
    for number in range(12):
        function = gpudash.mark("step")(eval(f"lambda x: x + {number}"))
        compiled(function, graphs, fullgraph=True)(torch.ones(2))
    assert len(graphs) == 12
