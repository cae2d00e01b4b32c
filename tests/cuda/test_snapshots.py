"""Snapshots of a live allocator, against torch's own counters."""

import collections
import contextlib
import pickle
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpudash
from tests.cuda.helpers import block, keep_busy, start_process_group
from tests.snapshots import opened
from tests.support import MIB

SIZES = st.one_of(st.integers(1, MIB), st.integers(MIB, 12 * MIB), st.integers(12 * MIB, 90 * MIB))
ALLOCATIONS = st.tuples(st.just("allocate"), SIZES, st.integers(0, 2))
FREES = st.tuples(st.sampled_from(["free", "free", "free", "share", "empty"]), st.integers(0, 99), st.integers(0, 2))
STEPS = st.lists(ALLOCATIONS | FREES, min_size=8, max_size=50)


def counters():
    import torch

    stats = torch.cuda.memory_stats()
    return stats["requested_bytes.all.current"], stats["reserved_bytes.all.current"]


def act(kept, streams, action, number, stream):
    import torch

    if action == "allocate":
        with torch.cuda.stream(streams[stream]):
            kept.append(torch.empty(number, dtype=torch.uint8, device="cuda"))
    elif action == "empty":
        torch.cuda.empty_cache()
    elif kept and action == "share":
        kept[number % len(kept)].record_stream(streams[stream])
    elif kept:
        del kept[number % len(kept)]


def check_random_sequences():
    import torch

    streams = [torch.cuda.default_stream(), torch.cuda.Stream(), torch.cuda.Stream()]

    @given(STEPS, STEPS, st.sampled_from([5, 30, 10_000]))
    def check(before, during, bound):
        kept, seen = [], []
        for step in before:
            act(kept, streams, *step)
        with gpudash.record_allocations(10_000) as whole:
            for step in [("allocate", 1, 0), *during]:
                act(kept, streams, *step)
                seen.append((whole.snapshot().summary().entries, counters()))
            raw = torch.cuda.memory._snapshot()
        raw["device_traces"][0] = raw["device_traces"][0][-bound:]  # as a ring that has wrapped
        snapshot = opened(raw)
        curve, summary = snapshot.curve(), snapshot.summary()
        lost = seen[-1][0] - summary.entries
        for entries, expected in seen:
            if entries >= lost:
                assert (curve["requested_bytes"][entries - lost], curve["reserved_bytes"][entries - lost]) == expected
        assert summary.allocated_bytes == torch.cuda.memory_allocated()
        assert (
            summary.allocated_bytes + summary.pending_free_bytes
            == torch.cuda.memory_stats()["active_bytes.all.current"]
        )
        torch.cuda.empty_cache()
        assert summary.releasable_bytes == summary.reserved_bytes - torch.cuda.memory_reserved()

    check()


def test_replayed_curves_match_torchs_counters():
    check_random_sequences()


@pytest.mark.environment(PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True")
def test_replayed_curves_match_with_expandable_segments():
    check_random_sequences()


def test_a_training_run_is_split_by_use_and_has_no_leak():
    import torch

    with gpudash.record_allocations() as recording:
        model = torch.nn.Sequential(*(torch.nn.Linear(512, 512, bias=False) for _ in range(8))).cuda()
        optimizer, recent = torch.optim.Adam(model.parameters()), collections.deque(maxlen=4)
        for _ in range(12):
            optimizer.zero_grad()
            loss = model(torch.ones(2048, 512, device="cuda")).sum()
            loss.backward()
            optimizer.step()
            recent.append(block(1))
    snapshot = recording.snapshot()
    at_end = {each.category: each.requested_bytes for each in snapshot.categories()}
    assert (at_end["parameters"], at_end["optimizer state"]) == (8 * MIB, 16 * MIB)
    gradients = {each.address for each in snapshot.allocations() if each.category == "gradients"}
    assert gradients >= {parameter.grad.data_ptr() for parameter in model.parameters()}
    assert {each.category: each.requested_bytes for each in snapshot.categories(at="peak")}["activations"] >= 24 * MIB
    assert snapshot.leak_suspects() == []
    assert "11 steps, marked by Optimizer.step" in snapshot.leak_suspects().note


def test_leaks_are_found_without_an_optimizer():
    import torch

    def leak():
        return torch.empty(2 * MIB, dtype=torch.uint8, device="cuda")

    def seldom():
        return torch.empty(3 * MIB, dtype=torch.uint8, device="cuda")

    with gpudash.record_allocations() as recording:
        kept = []
        for step in range(100):
            scratch = block(5 + step % 3)
            kept += [leak(), *([seldom()] if step % 10 == 0 else [])]
    del scratch
    suspects = recording.snapshot().leak_suspects()
    assert [each.function for each in suspects] == ["leak", "seldom"]


@pytest.mark.gpus(2)
def test_an_oom_a_graph_pool_and_a_pending_free_reach_the_snapshot_and_pytorchs_tools(tmp_path):
    import torch
    from torch.cuda import _memory_viz

    with contextlib.suppress(torch.OutOfMemoryError), gpudash.record_allocations() as recording:
        elsewhere, side, graph = block(6, "cuda:1"), torch.cuda.Stream(), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            captured = block(30)
        keep_busy(side, 2)
        block(1).record_stream(side)
        pending = gpudash.snapshot().summary(0).pending_free_bytes
        block(1 << 22)
    snapshot = recording.snapshot()
    assert (pending, snapshot.summary(1).allocated_bytes) == (MIB, elsewhere.numel())
    [oom] = snapshot.events(0)
    assert (oom.kind, oom.stack[0].name) == ("oom", "block")
    [pool] = [each.pool for each in snapshot.blocks(0) if each.address == captured.data_ptr()]
    assert pool.startswith("CUDA graph pool")
    snapshot.save(tmp_path / "saved")
    raw = pickle.loads((tmp_path / "saved").read_bytes())
    assert "30.0MiB" in _memory_viz.trace(raw)
    assert "total_reserved" in _memory_viz.segsum(raw)


@pytest.mark.environment(PYTORCH_CUDA_ALLOC_CONF="backend:cudaMallocAsync")
def test_another_backend_is_refused_with_the_reason():
    block(1)
    for call in (gpudash.snapshot, gpudash.record_allocations):
        with pytest.raises(gpudash.UnavailableError, match="cudaMallocAsync"):
            call()


def test_gradients_under_sgd_and_leaks_in_validation_and_on_some_steps():
    import torch

    model, kept = torch.nn.Sequential(*(torch.nn.Linear(512, 512, bias=False) for _ in range(4))).cuda(), []
    optimizer = torch.optim.SGD(model.parameters())

    def closure():
        model(torch.ones(8, 512, device="cuda")).sum().backward()

    def validate():
        kept.append(model(torch.ones(8, 512, device="cuda")).sum())

    with gpudash.record_allocations() as recording:
        for step in range(40):
            closure()
            optimizer.step()
            optimizer.zero_grad()
            kept += [block(8)] if step % 5 == 0 else []
        for _ in range(20):
            validate()
    snapshot = recording.snapshot()
    step = [event for event in snapshot.events() if "step" in event.text][3]
    assert {each.category: each.requested_bytes for each in snapshot.categories(at=step.at)}["gradients"] == 4 * MIB
    assert [each.function for each in snapshot.leak_suspects()] == ["block", "validate"]


def suspects_of(run):
    with gpudash.record_allocations() as recording:
        _kept = run()
    return {each.function: each.per_step_bytes / MIB for each in recording.snapshot().leak_suspects()}


def test_one_pass_and_a_short_list_are_no_leak_but_collected_outputs_are():
    import torch

    from tests.cuda.models import LanguageModel, mlp, on_gpu, tokens

    flat, deep = on_gpu(lambda: mlp(512, 24)), on_gpu(lambda: LanguageModel(depth=12))
    rows, words = torch.ones(512, 512, device="cuda"), tokens(2, 256)

    def collect(model, inputs):
        with torch.no_grad():
            return [model(inputs) for _ in range(10)]

    for healthy in (
        lambda: flat(rows),
        lambda: deep(words),
        lambda: deep.blocks[0].mlp(rows[:, :256]),
        lambda: [block(4) for _ in range(5)],
    ):
        assert suspects_of(healthy) == {}
    assert list(suspects_of(lambda: collect(deep, words)).values()) == [1]
    assert list(suspects_of(lambda: collect(flat, rows))) == ["<listcomp>" if sys.version_info < (3, 12) else "collect"]


def test_a_leaks_rate_is_the_steady_one_and_is_found_under_gradient_accumulation():
    import torch

    model = torch.nn.Linear(512, 512).cuda()
    optimizer = torch.optim.SGD(model.parameters())

    def train(steps, passes, once=None):
        kept = []
        for step in range(steps * passes):
            model(torch.ones(8, 512, device="cuda")).sum().backward()
            kept.append(block(200 if step == once else 2))
            if step % passes == passes - 1:
                optimizer.step()
                optimizer.zero_grad()
        return kept

    assert suspects_of(lambda: train(12, 1, once=6)) == suspects_of(lambda: train(3, 8)) == {"block": 2}


def test_buckets_are_gradients_and_the_gradient_of_the_logits_is_a_temporary():
    import torch

    start_process_group()
    with gpudash.record_allocations() as recording:
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(128, 16384, bias=False, device="cuda"))
        labels, inside = torch.zeros(2048, dtype=torch.long, device="cuda"), []
        for _ in range(3):
            model.zero_grad()
            logits = model(torch.ones(2048, 128, device="cuda"))
            logits.register_hook(lambda _: inside.append(recording.snapshot()))
            torch.nn.functional.cross_entropy(logits, labels).backward()

    def by_category(snapshot):
        return {each.category: round(each.requested_bytes / MIB) for each in snapshot.categories()}

    assert (by_category(inside[-1])["gradients"], by_category(inside[-1])["temporaries"]) == (8, 128)
    assert by_category(recording.snapshot())["gradients"] == 16
