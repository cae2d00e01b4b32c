"""Each answer of `largest_batch` is checked by running the step at that size, and a little above it."""

import gc
import importlib
import os

import pytest

import gpudash
from tests.cuda.helpers import block, in_fork
from tests.support import GIB, MIB

pytestmark = pytest.mark.simulator(CUDASIM_MEMORY_MIB=2048, TORCH_CPP_LOG_LEVEL="ERROR", USE_HUB_KERNELS="NO")

ROOM_MIB = 2048 - 400


def steps():
    return importlib.import_module("tests.cuda.sized_steps")


@pytest.fixture(autouse=True)
def _import_once():
    """The forks then share the imports."""
    for name in ("torch._dynamo", "gpudash.api.largest_batch"):
        importlib.import_module(name)
    gc.freeze()


def just_above(size):
    """Near the limit, a size can fit above one that does not. The true largest is the last before such a failure.

    If one of these fails, the answer is within 5% of that, or within one.
    """
    return sorted({max(size + 2, int(size / share) + 1) for share in (0.98, 0.95)})


def check(build):
    import torch

    step = build()
    found = gpudash.largest_batch(step)
    assert len(found.runs) <= 6
    assert torch.cuda.memory_stats()["num_ooms"] == sum(not run.fits for run in found.runs) <= 1
    assert found.is_confirmed
    assert steps().fits_again(step, found.size), found
    with gpudash.measure() as measured:
        step(found.size)
    assert found.peak_bytes == pytest.approx(measured.peak_bytes, rel=0.05)
    assert not all(steps().fits_again(step, size) for size in just_above(found.size)), found


def test_the_answer_fits_and_little_more_does():
    for build in steps().BUILDERS.values():
        in_fork(check, build)


def test_a_step_that_keeps_large_tensors_for_the_next_is_sized_from_where_those_lie():
    step = steps().gradients_last()
    found = gpudash.largest_batch(step)
    assert all(run.fits for run in found.runs)
    assert steps().keeps_fitting(step, found.size)
    assert not steps().fits_again(step, int(1.12 * found.size))


@pytest.mark.since(transformers="5")
def test_it_does_so_with_transformers():
    from tests.cuda import models

    importlib.import_module("transformers.models.gpt2.modeling_gpt2")

    def build(attention, shape_at):
        model = models.gpt2(attention).train()

        def loss_at(size):
            return model(tokens := models.tokens(*shape_at(size)), labels=tokens).loss

        return steps().training(model, loss_at, autocast=False)

    in_fork(check, lambda: build("sdpa", lambda size: (size, 128)))
    in_fork(check, lambda: build("eager", lambda size: (16, size)))


def fits_in_a_new_process(build, size, *, after_a_small_step=False, **variables):
    def run():
        os.environ.update(variables)
        return (steps().fits_again if after_a_small_step else steps().keeps_fitting)(build(), size)

    return in_fork(run)


def test_the_answer_for_another_gpu_is_a_prediction_that_holds_there():
    for name, mib in [("mlp", 6000), ("convolutional checkpointing", 1200), ("by_batch", 6000), ("by_length", 6000)]:
        build = steps().BUILDERS[name]
        found = in_fork(lambda: gpudash.largest_batch(build(), total_bytes=mib * MIB))  # noqa: B023
        assert not found.is_confirmed
        assert found.verdict.startswith("This is a prediction for a GPU of")
        assert all(run.fits for run in found.runs)
        there = {"after_a_small_step": True, "CUDASIM_MEMORY_MIB": str(mib)}
        assert fits_in_a_new_process(build, found.size, **there), found
        assert not fits_in_a_new_process(build, just_above(found.size)[-1], **there), found


def test_the_advice_for_a_new_process_holds():
    build = steps().BUILDERS["by_batch checkpointing"]
    found = in_fork(lambda: gpudash.largest_batch(build()))
    assert f"run one small step first. Otherwise only {found.size_from_first_step}" in found.verdict
    assert not fits_in_a_new_process(build, found.size)
    assert fits_in_a_new_process(build, found.size, after_a_small_step=True)
    assert fits_in_a_new_process(build, found.size_from_first_step)

    build = steps().BUILDERS["by_batch"]
    found = in_fork(lambda: gpudash.largest_batch(build()))
    assert found.size_if_expandable > 1.15 * found.size
    assert f"With expandable segments from the start of the process, {found.size_if_expandable}" in found.verdict
    assert fits_in_a_new_process(build, found.size_if_expandable, PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True")


def test_it_splits_the_peak_and_leaves_nothing_behind():
    import torch

    weights = block(500)
    found = gpudash.largest_batch(lambda size: (block(100), block(2 * size)))
    assert 0.98 * (ROOM_MIB - 600) / 2 <= found.size <= (ROOM_MIB - 600) / 2
    assert (found.fixed_bytes, found.growing_bytes) == (600 * MIB, 2 * found.size * MIB)
    assert found.available_bytes == ROOM_MIB * MIB
    assert found.verdict.endswith("grows with the size."), "a healthy step gets no advice"
    assert "weights and optimizer state" in repr(found)
    assert found.to_dict()["runs"][0] == {"size": 2, "fits": True, "peak_bytes": 604 * MIB}
    predicted = next(trace for trace in found.plot().data if trace.name == "Predicted peak")
    assert predicted.y[-1] * GIB == (600 + 2 * predicted.x[-1]) * MIB
    assert (torch.cuda.memory_reserved(), torch._C._cuda_isHistoryEnabled()) == (weights.numel(), False)


@pytest.mark.parametrize("kind", [ValueError, KeyboardInterrupt])
def test_a_step_that_raises_leaves_nothing_behind_either(kind):
    import torch

    def step(size):
        held = block(size)
        if size > 8:
            raise kind(held.numel())

    try:
        block(9000)
    except torch.OutOfMemoryError:  # which every error in this block is chained to
        with pytest.raises(kind):
            gpudash.largest_batch(step)
    assert (torch.cuda.memory_reserved(), torch._C._cuda_isHistoryEnabled()) == (0, False)


def test_a_step_that_smaller_runs_do_not_foretell_costs_one_oom():
    found = gpudash.largest_batch(lambda size: (block(size), block(1500 if size > 600 else 1)))
    assert ([run.fits for run in found.runs].count(False), found.size, found.is_confirmed) == (1, 512, True)
    assert found.verdict.endswith("pass them as min_size and max_size.")
    assert (found.size_if_expandable, found.growing_bytes) == (None, None)


def test_memory_that_is_taken_meanwhile_costs_one_oom_and_a_smaller_answer():
    taken = []

    def step(size):
        if size > 1000 and not taken:
            taken.append(block(30))
        block(size)

    found = gpudash.largest_batch(step)
    assert [run.fits for run in found.runs].count(False) == 1, found
    assert found.is_confirmed == (found.runs[-1].size == found.size)
    assert 0.95 * (ROOM_MIB - 30) <= found.size <= ROOM_MIB - 30


def test_padded_sizes_a_memory_fraction_and_a_step_that_keeps_something():
    import torch

    for multiple in (64, 256):
        found = gpudash.largest_batch(lambda size: (block(500), block(-(-size // multiple) * multiple // 8)))  # noqa: B023
        assert 0.95 <= found.size / (8 * (ROOM_MIB - 500)) <= 1, found

    kept = []
    found = gpudash.largest_batch(lambda size: (block(size), kept.append(block(3))))
    assert "Each step keeps 3.0 MiB more" in found.verdict

    kept.clear()
    torch.cuda.set_per_process_memory_fraction(0.5)
    assert gpudash.largest_batch(block).size == pytest.approx(1024, rel=0.02)
    there = gpudash.largest_batch(block, total_bytes=8 * GIB)
    assert (there.size, "fraction of 0.5 is assumed" in there.note) == (pytest.approx(4096, rel=0.04), True)


def test_the_smallest_and_the_largest_sizes():
    sizes = []
    assert gpudash.largest_batch(lambda size: block(1000 * size)).size == 1
    assert gpudash.largest_batch(lambda size: block(700 * size)).size == 2
    assert gpudash.largest_batch(block, total_bytes=400 * MIB).size == 0
    capped = gpudash.largest_batch(lambda size: (sizes.append(size), block(size)), min_size=5, max_size=300)
    assert (min(sizes), max(sizes), capped.size) == (5, 300, 300)
    assert "That is max_size" in capped.verdict
    with pytest.raises(gpudash.UnavailableError, match="ran out of memory at size 2 and 1"):
        gpudash.largest_batch(lambda size: block(2000 * size))


def test_what_cannot_be_sized_is_refused_with_the_cause():
    for step, options, words in [
        (None, {}, "takes a function"),
        (block, {"total_bytes": 24}, "size in bytes"),
        (block, {"min_size": 8, "max_size": 4}, "max_size takes"),
        (lambda size: [0] * size, {}, "allocated nothing on a GPU"),
        (lambda _: block(5), {}, "did not grow"),
    ]:
        with pytest.raises(gpudash.InvalidArgumentError, match=words):
            gpudash.largest_batch(step, **options)
    with gpudash.record_allocations(10), pytest.raises(gpudash.UnavailableError, match="does not hold all the runs"):
        gpudash.largest_batch(lambda size: [block(size) for _ in range(9)])


def test_the_gpu_that_fills_first_decides_and_the_users_history_goes_on():
    import torch

    torch.cuda.memory._record_memory_history(stacks="python")
    found = gpudash.largest_batch(lambda size: (block(size), block(4 * size, "cuda:1")))
    assert (found.device, found.size) == (1, pytest.approx(ROOM_MIB / 4, rel=0.02))
    assert torch._C._cuda_isHistoryEnabled()
