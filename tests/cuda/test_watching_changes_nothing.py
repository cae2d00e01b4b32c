import contextlib
import functools
import gc
import os
import random
import sys
import weakref

import pytest

import gpudash
from gpudash.sources.local import LocalSource
from tests.cuda.helpers import (
    block,
    capture_graph,
    cuda_has_started,
    has_context,
    keep_busy,
    let_every_job_run,
    live_threads,
    on_another_thread,
    succeeds_in_a_fork,
)
from tests.support import MIB, eventually, is_older, send

ALLOCATOR_VARIABLE = "PYTORCH_CUDA_ALLOC_CONF" if is_older("torch", "2.10") else "PYTORCH_ALLOC_CONF"


def watch_everything():
    gpudash.start()
    for device in gpudash.devices():
        for read in (gpudash.telemetry, gpudash.memory, gpudash.streams, gpudash.history):
            repr(read(device))
    repr(gpudash.settings)
    let_every_job_run()


@pytest.mark.before_torch
def test_torch_is_not_imported():
    watch_everything()
    assert not {"torch", "ipywidgets", "plotly"} & sys.modules.keys()
    assert gpudash.memory().missing["allocated_bytes"] == "torch is not imported yet"


def test_cuda_stays_unstarted_and_a_forked_child_can_use_it():
    import torch

    watch_everything()
    dict(gpudash.settings)
    assert not cuda_has_started()
    assert succeeds_in_a_fork(lambda: torch.ones(1, device="cuda"))
    block(1)
    assert cuda_has_started()


@pytest.mark.before_torch
def test_allocator_options_set_later_still_count():
    import torch

    watch_everything()
    os.environ[ALLOCATOR_VARIABLE] = "max_split_size_mb:128"
    block(1)
    assert torch.cuda.memory._snapshot()["allocator_settings"]["max_split_size"] == 128 * MIB


@pytest.mark.before_torch
def test_an_allocator_backend_set_later_still_counts():
    watch_everything()
    os.environ[ALLOCATOR_VARIABLE] = "backend:cudaMallocAsync"
    block(1)
    assert gpudash.memory().backend == "cudaMallocAsync"


@pytest.mark.gpus(2)
def test_a_mask_set_later_still_counts():
    import torch

    watch_everything()
    second = gpudash.devices()[1].uuid
    os.environ["CUDA_VISIBLE_DEVICES"] = "1"
    assert gpudash.devices()[0].uuid == second
    kept = block(64)
    assert f"GPU-{torch.cuda.get_device_properties(0).uuid}" == second
    let_every_job_run()
    assert gpudash.history(second).curves["allocated_bytes"].maximum[-1] == kept.numel()


@pytest.mark.gpus(2)
def test_an_unused_gpu_gets_no_context_whatever_is_pressed():
    """pytorch#86493"""
    import torch

    source = LocalSource()
    with torch.cuda.device(1):
        kept = block(8)
        keep_busy(torch.cuda.Stream(), 0.5)
    watch_everything()
    for on in (False, True):
        send(source, {"do": "sample_streams", "on": on})
    for command in ("refresh_streams", "record_allocations", "block_map", "snapshot", "empty_cache"):
        on_another_thread(functools.partial(source.run, {"do": command, "on": True, "device": 1}))
    for setting in gpudash.settings.describe():
        for value in (*setting.choices, setting.value):
            with contextlib.suppress(gpudash.GpudashError):  # some values depend on others, or on the build
                send(source, {"do": "set", "key": setting.key, "value": value, "confirmed": True})
    let_every_job_run()
    assert (has_context(0), has_context(1)) == (False, True)
    assert gpudash.telemetry(0).total_bytes > 0
    assert gpudash.memory(1).allocated_bytes == kept.numel()


def test_sixty_graph_captures_all_succeed():
    """pytorch#104487"""
    import torch

    gc.freeze()  # an older torch collects garbage before each capture
    gpudash.start()
    tensor = torch.ones(8, device="cuda")
    keep_busy(torch.cuda.Stream(), 0.1)
    eventually(lambda: gpudash.streams()[0].busy_share is not None)
    for _ in range(60):
        capture_graph(0.03, tensor)
    let_every_job_run()
    assert gpudash.streams()[0].busy_share is not None


def test_a_capture_that_began_before_the_sampler_succeeds():
    import torch

    tensor = torch.ones(8, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        tensor * 2
        gpudash.start()
        let_every_job_run()
        tensor * 2
    graph.replay()
    assert gpudash.streams()[0].busy_share is not None


def test_the_stream_round_robin_does_not_advance():
    import torch

    first = torch.cuda.Stream()
    watch_everything()
    assert torch.cuda.Stream().stream_id == first.stream_id + 32


def test_counters_tensors_random_state_and_output_are_left_alone(capfd, recwarn):
    import torch

    block(300)
    kept = block(10)
    alive, stats, state = weakref.ref(kept), torch.cuda.memory_stats(), random.getstate()
    recwarn.clear()
    watch_everything()
    assert torch.cuda.memory_stats() == stats
    assert random.getstate() == state
    del kept
    gc.collect()
    assert alive() is None
    assert capfd.readouterr() == ("", "")
    assert not recwarn.list


def test_stop_removes_every_thread_and_hook(tmp_path):
    import torch
    from torch.optim.optimizer import _global_optimizer_post_hooks

    threads, begin = live_threads(), torch.cuda.CUDAGraph.capture_begin
    block(1)
    gpudash.record(tmp_path / "run.gpudash")
    send(LocalSource(), {"do": "set", "key": "cudnn.enabled", "value": False})
    watch_everything()
    assert _global_optimizer_post_hooks
    assert torch.cuda.CUDAGraph.capture_begin is not begin
    gpudash.stop()
    eventually(lambda: live_threads() == threads, seconds=2)
    assert not _global_optimizer_post_hooks
    assert torch.cuda.CUDAGraph.capture_begin is begin
    with pytest.raises(gpudash.SamplerNotRunningError, match=r"gpudash\.start\(\)"):
        gpudash.history()


@pytest.mark.before_torch
def test_a_forked_child_has_no_sampler_and_can_start_its_own():
    watch_everything()

    def in_child():
        with pytest.raises(gpudash.SamplerNotRunningError):
            gpudash.history()
        watch_everything()

    assert succeeds_in_a_fork(in_child)
