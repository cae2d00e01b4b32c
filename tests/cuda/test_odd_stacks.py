"""Allocators, drivers and builds of torch other than the usual. Every call works there, or gives its reason."""

import ctypes
import json
import os
import sys
import time
import types

import pytest

import gpudash
from gpudash.backend.drivers.nvidia import cuda_driver
from gpudash.backend.settings import values
from gpudash.backend.torch import features, torch_access
from gpudash.commands.handlers import HANDLED
from gpudash.demo.source import DemoReplaySource
from gpudash.model import failures
from gpudash.model.threads import Thread, running
from gpudash.sources.local import LocalSource
from tests.clock import advance
from tests.cuda.allocators import python_allocator, swap_allocator
from tests.cuda.helpers import block, calls_to, keep_busy, on_another_thread, part
from tests.cuda.test_oom import fail
from tests.support import MIB, eventually, send

CALLS = [
    *"devices telemetry memory streams history breakdown holders spans snapshot findings last_oom system".split(),  # noqa: SIM905
    *("release_cublas_workspaces", "release_outputs", "release_tracebacks"),
]


def refusals_of_every_call():
    """From a cell and from a page. Any error but ours fails the test."""
    source, refusals = LocalSource(), {}
    fields = {"device": 0, "on": True, "refresh": True, "steps": 1, "what": "outputs", "preset": "fastest", "time": 1.0}
    fields |= {"key": "allocator.max_split_size_mb", "value": 64, "values": {"cudnn.benchmark": True}}
    fields |= {"timeout_seconds": 0.05}  # no step will come

    def attempt(name, call):
        try:
            repr(call())
        except gpudash.GpudashError as error:
            refusals[name] = str(error)

    def record():
        with gpudash.record_allocations() as recording, gpudash.mark("region"):
            pass
        return recording.snapshot()

    for name in CALLS:
        attempt(name, getattr(gpudash, name))
    attempt("record_allocations", record)
    attempt("settings", lambda: (gpudash.settings.describe(), gpudash.settings.export(), gpudash.settings.reset()))
    attempt("capture_status", gpudash.runtime.capture_status)
    for name in HANDLED:
        attempt(f"page {name}", lambda name=name: send(source, fields | {"do": name}))
    advance(5)
    assert not [notice for notice in part("notices") if "failed" in notice.text]
    return refusals


@pytest.mark.simulator
def test_a_swapped_allocator_is_noticed_although_it_was_native_at_first():
    gpudash.start()
    advance(5)
    swap_allocator()
    kept = block(8)
    refusals = refusals_of_every_call()
    assert "pluggable allocator keeps no statistics" in refusals["release_cublas_workspaces"]
    assert "pluggable allocator keeps no statistics" in refusals["holders"]
    assert "pluggable" in gpudash.memory().missing["allocated_bytes"]
    assert gpudash.telemetry().used_bytes > kept.numel()


@pytest.mark.simulator
@pytest.mark.parametrize("is_watched_first", [True, False])
def test_with_a_python_backed_pool_only_its_own_thread_reads_the_allocator(is_watched_first):
    import torch

    if is_watched_first:
        gpudash.start()
    pool, elsewhere = torch.cuda.MemPool(python_allocator()), {}
    with torch.cuda.use_mem_pool(pool):
        kept = block(30)
    gpudash.start()
    advance(3)
    key = gpudash.devices()[0].key
    assert "could then deadlock" in part(f"memory/{key}").missing["allocated_bytes"]
    assert (gpudash.memory().allocated_bytes, gpudash.streams()[0].busy_share) == (kept.numel(), 0)
    on_another_thread(lambda: elsewhere.update(refusals_of_every_call()))
    assert all("could then deadlock" in elsewhere[name] for name in ("snapshot", "holders", "page empty_cache"))
    on_another_thread(lambda: fail(9000))
    with pytest.raises(gpudash.UnavailableError, match=r"has no report.*could then deadlock"):
        gpudash.last_oom()
    source = LocalSource()
    send(source, {"do": "record_allocations", "on": True})
    on_another_thread(lambda: send(source, {"do": "record_allocations", "on": False}))
    eventually(lambda: not torch._C._cuda_isHistoryEnabled())
    os.environ["GPUDASH_TRUST_POOLS"] = "1"
    eventually(lambda: part(f"memory/{key}").allocated_bytes == kept.numel())


@pytest.mark.simulator
def test_a_thread_that_gets_the_id_of_a_pools_maker_is_not_taken_for_it():
    import torch

    gpudash.start()
    pools, reasons = [block(1)], []
    on_another_thread(lambda: pools.append(torch.cuda.MemPool(python_allocator())))
    on_another_thread(lambda: reasons.append(gpudash.memory().missing["allocated_bytes"]))
    assert "could then deadlock" in reasons[0]


@pytest.mark.simulator
def test_a_pool_that_is_made_halfway_through_a_reading_is_no_failure(monkeypatch):
    import torch

    kept, describe = [block(1)], values.describe
    gpudash.start()
    advance(3)

    def make_a_pool_first(*args):
        if len(kept) == 1:
            kept.append(torch.cuda.MemPool(python_allocator()))
        return describe(*args)

    monkeypatch.setattr(values, "describe", make_a_pool_first)
    torch.backends.cudnn.benchmark = True
    advance(5)
    eventually(lambda: "could then deadlock" in part("setting/allocator.memory_fraction").missing.get("value", ""))
    assert part("setting/cudnn.benchmark").value is True
    assert not failures.counts


def test_a_plain_pool_costs_no_figure():
    import torch

    gpudash.start()
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        kept = block(30)
    gpudash.stop()
    gpudash.start()
    eventually(lambda: part(f"memory/{gpudash.devices()[0].key}").allocated_bytes == kept.numel())


@pytest.mark.simulator(CUDASIM_QUERY_US=0)
def test_python_runs_on_while_a_stream_query_blocks():
    block(1)
    gpudash.start()
    advance(1)
    os.environ["CUDASIM_QUERY_US"] = str(10**9)
    before = calls_to("cudaStreamQuery")
    while calls_to("cudaStreamQuery") == before:
        time.sleep(0.01)
    time.sleep(0.3)  # with the GIL held by that query, this would never return
    assert calls_to("cudaStreamQuery") == before + 1


@pytest.mark.simulator
def test_a_capture_that_begins_between_the_check_and_the_query_does_not_end_the_lanes(monkeypatch):
    import torch

    block(1)
    gpudash.start()
    with monkeypatch.context() as patch:
        patch.setattr(cuda_driver.library(), "cuStreamQuery", lambda _: 900)
        advance(2)
    keep_busy(torch.cuda.default_stream(), 100)
    eventually(lambda: gpudash.streams()[0].busy_share)


@pytest.mark.simulator(CUDASIM_NVML="unloaded")
def test_on_rocm_the_allocator_and_settings_work_and_nvidias_driver_is_left_alone(monkeypatch):
    import torch

    def no_libcuda():
        raise OSError("libcuda.so.1: cannot open shared object file")

    monkeypatch.setattr(torch.version, "hip", "6.4.0")
    monkeypatch.setattr(cuda_driver, "library", no_libcuda)
    monkeypatch.setattr(torch_access, "pool_stream_handle", lambda *_: pytest.fail("it would create the pool"))
    source = DemoReplaySource(LocalSource())
    advance(3)
    assert source.update_since(None).parts["origin"].state == "live"
    [notice] = part("notices")
    assert "built for ROCm" in notice.text
    with monkeypatch.context() as patch:  # torch itself would turn to AMD's libraries as it starts
        patch.setattr(torch.version, "hip", None)
        patch.setattr(torch_access, "is_rocm", lambda: True)
        kept = block(64)
    eventually(lambda: gpudash.history().curves.get("allocated_bytes"))
    refusals = refusals_of_every_call()
    assert not {"holders", "snapshot", "settings", "breakdown", "page empty_cache", "page set"} & refusals.keys()
    assert gpudash.history().curves["allocated_bytes"].maximum[-1] == gpudash.holders()[0].size_bytes == kept.numel()
    assert "ROCm" in gpudash.streams()[0].missing["busy_share"]
    assert "only NVIDIA's" in gpudash.telemetry().missing["power_watts"]


@pytest.mark.simulator(CUDASIM_DEVICES=0)
@pytest.mark.parametrize("name", ["MPS", "XPU"])
def test_a_machine_with_another_accelerator_gets_one_line(name, monkeypatch):
    import torch

    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_built", lambda: name == "MPS")
    monkeypatch.setattr(torch.version, "xpu", "20250101" if name == "XPU" else None, raising=False)
    gpudash.start()
    assert not {"system", "settings"} & refusals_of_every_call().keys()
    [notice] = part("notices")
    assert notice.text.startswith(f"gpudash cannot read {name} devices. Settings")


@pytest.mark.simulator
@pytest.mark.before_torch
def test_a_torch_that_is_too_old_is_never_called_and_gets_one_line():
    old = sys.modules["torch"] = types.ModuleType("torch")
    old.__version__, old.version = "2.4.1+cu121", types.SimpleNamespace(hip=None)
    gpudash.start()
    assert "older than 2.6" in refusals_of_every_call()["snapshot"]
    [notice] = part("notices")
    assert notice.text.startswith("Only the driver's figures, and opening files, work here: torch 2.4.1+cu121 is older")
    assert gpudash.telemetry().total_bytes == 8192 * MIB


def test_each_feature_is_there_from_the_version_that_its_reason_names():
    import torch

    table = {name: each for name, each in vars(features).items() if isinstance(each, features.Feature)}
    lacking = {name for name, each in table.items() if torch_access.lacks(each)}
    assert lacking == {name for name, each in table.items() if torch.__version__ < each.since}
    block(1)
    absent = [*gpudash.settings.describe(), *gpudash.system().facts.values(), gpudash.memory()]
    reasons = {reason for each in absent for reason in each.missing.values()}
    assert all(reason.startswith("it needs torch 2.") for reason in reasons), reasons


@pytest.mark.simulator(CUDASIM_VIRTUAL_MEMORY=0)
def test_expandable_segments_are_refused_and_never_advised_where_they_would_end_the_run():
    import torch

    source, key = LocalSource(), "allocator.expandable_segments"
    with pytest.raises(gpudash.InvalidArgumentError, match=r"needs confirming.*WSL2"):
        send(source, {"do": "set", "key": key, "value": True})
    block(6000)
    large, _pin = block(2900), block(100)
    with pytest.raises(gpudash.UnavailableError, match="cuda:0 has no virtual memory management"):
        send(source, {"do": "set", "key": key, "value": True, "confirmed": True})
    del large
    with pytest.raises(torch.OutOfMemoryError):
        block(4000)
    assert gpudash.last_oom().cause == "fragmentation"
    assert key not in [advice.setting for advice in gpudash.last_oom().advice]
    torch_access.set_allocator_settings("expandable_segments:True")
    with pytest.raises(RuntimeError, match="driver error"):
        torch.empty(1, device="cuda")


@pytest.mark.simulator
def test_a_click_sets_no_memory_fraction_before_a_gpu_is_used():
    import torch

    source = LocalSource()
    torch.cuda.init()

    click = {"do": "set", "key": "allocator.memory_fraction", "value": 0.5, "confirmed": True}
    (thread := Thread("click", lambda: send(source, click))).start()
    thread.join(30)
    assert "has not used a GPU yet" in part("setting/allocator.memory_fraction").failure
    assert not ctypes.CDLL(None).cudasim_has_context(0)


@pytest.mark.environment(PYTORCH_CUDA_ALLOC_CONF="large_segment_size_mb:12,expandable_segments:True")
@pytest.mark.since(torch="2.14")  # 2.11 has the option, but 2.13 expands segments only where NVML has fabric calls
def test_another_large_segment_size_is_followed():
    import torch

    kept, dropped = block(5), block(31)
    del dropped
    foreseen, before = gpudash.breakdown()["cached, releasable"].size_bytes, torch.cuda.memory_reserved()
    gpudash.settings["allocator.max_split_size_mb"] = 14
    assert gpudash.breakdown()["cached, releasable"].size_bytes == foreseen
    torch.cuda.empty_cache()
    assert foreseen == before - torch.cuda.memory_reserved() == 36 * MIB - 12 * MIB > kept.numel()


def test_the_users_profiler_sees_our_threads_only_until_they_first_wake(tmp_path):
    import torch

    def events_in(seconds):
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], with_stack=True) as profile:
            time.sleep(seconds)
        profile.export_chrome_trace(str(tmp_path / "trace.json"))
        events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
        return [each["name"] for each in events if "gpudash/" in each.get("name", "")]

    block(1)
    gpudash.record(tmp_path / "run"), gpudash.publish()
    advance(3)
    threads = len(running())
    # A thread that is at work as the profile starts is followed until it next wakes. Otherwise every try has thousands.
    assert any(len(events_in(2)) < 15 * threads for _ in range(3))
