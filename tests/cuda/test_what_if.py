"""Each replay's prediction is checked against a real run under the settings that it was made for."""

import functools
import gc
import importlib
import os
from typing import NamedTuple

import pytest

import gpudash
from tests.cuda.helpers import block, in_fork
from tests.support import MIB, is_older

pytestmark = pytest.mark.simulator(TORCH_CPP_LOG_LEVEL="ERROR")

CONTEXT_MIB, ROOMY_MIB = 400, 16_000
EXPANDABLE = {"allocator.expandable_segments": True}
SETTINGS = [
    {},
    EXPANDABLE,
    {"allocator.max_split_size_mb": 32},
    {"allocator.roundup_power2_divisions": 4},
    EXPANDABLE | {"allocator.roundup_power2_divisions": 2},
    {"allocator.garbage_collection_threshold": 0.5, "allocator.memory_fraction": 0.9},
]


class RealRun(NamedTuple):
    snapshot: gpudash.Snapshot
    peak: int
    retries: int
    fits: bool


def workloads():
    return importlib.import_module("tests.cuda.workloads")


@pytest.fixture(autouse=True)
def _import_once():
    """The forks then share the imports."""
    for name in ("torch._dynamo", "gpudash.api.allocations", "gpudash.api.settings", "gpudash.evidence.incident"):
        importlib.import_module(name)
    gc.freeze()


def really(workload, settings, mib=ROOMY_MIB, *, starts_late=False):
    def run():
        import torch

        os.environ["CUDASIM_MEMORY_MIB"] = str(mib)
        gpudash.settings.update(settings)
        start, fits = functools.cache(gpudash.record_allocations), True
        try:
            _kept = workload(start) if starts_late else (start(), workload())
        except torch.OutOfMemoryError:
            fits = False
        stats = torch.cuda.memory_stats()
        return RealRun(start().snapshot(), stats["reserved_bytes.all.peak"], stats["num_alloc_retries"], fits)

    return in_fork(run)


def errors_of(workload):
    """Records it roomily, and then predicts and runs it under each of the settings, on that GPU and on a tight one."""
    base, errors = really(workload, {}), []
    for mib in (ROOMY_MIB, CONTEXT_MIB + int(0.9 * base.peak / MIB)):
        for settings in SETTINGS:
            predicted, real = base.snapshot.what_if(settings, total_bytes=mib * MIB), really(workload, settings, mib)
            assert (predicted.fits, predicted.retries) == (real.fits, real.retries), (settings, mib)
            errors.append(abs(predicted.peak_reserved_bytes / real.peak - 1))
            own = real.snapshot.what_if()
            if "allocator.memory_fraction" not in settings:  # a collection can look like a call of empty_cache()
                assert (own.fidelity, own.peak_reserved_bytes, own.fits) == (1, real.peak, real.fits), (settings, mib)
    return errors


def check_errors(errors):
    assert max(errors) <= 0.02
    assert errors.count(0) >= 0.9 * len(errors)


def test_random_workloads_reserve_what_was_predicted():
    options = [{}, {"streams": 3, "pends": True}, {"empties": True}, {"streams": 2, "pends": True, "empties": True}]
    each_seeded = (functools.partial(workloads().at_random, seed, **each) for seed, each in enumerate(options))
    check_errors([error for workload in each_seeded for error in errors_of(workload)])


def test_models_and_graphs_reserve_what_was_predicted():
    programs = [workloads().language_model, workloads().u_net, functools.partial(workloads().graphs, is_deleted=False)]
    if not is_older("torch", "2.14"):  # an older trace does not say which pool an allocation was in
        programs.append(functools.partial(workloads().graphs, is_deleted=True))
    check_errors([error for workload in programs for error in errors_of(workload)])


def test_a_history_that_starts_once_the_model_is_built_predicts_the_whole_run():
    for workload in (workloads().language_model, workloads().mlp):
        late = really(workload, {}, starts_late=True)
        assert late.snapshot.what_if().peak_reserved_bytes == late.peak
        for settings in SETTINGS[1:4]:
            predicted = late.snapshot.what_if(settings)
            assert predicted.peak_reserved_bytes == pytest.approx(really(workload, settings).peak, rel=0.02)
        assert "starts late" in late.snapshot.what_if(EXPANDABLE).note


def growing():
    """Each block is a little too large for the segment that the last one left."""
    for mib in range(100, 200, 10):
        block(mib)


def test_the_line_to_paste_saves_what_it_says():
    recorded = really(growing, {})
    ranking = recorded.snapshot.best_settings()
    name, _, value = ranking.environment.partition("=")
    assert name == ("PYTORCH_CUDA_ALLOC_CONF" if is_older("torch", "2.10") else "PYTORCH_ALLOC_CONF")

    def peak_with_the_line():
        import torch

        os.environ[name] = value
        growing()
        return torch.cuda.max_memory_reserved()

    assert in_fork(peak_with_the_line) == ranking[0].peak_reserved_bytes == 200 * MIB
    assert ranking[0].saves_bytes == recorded.peak - 200 * MIB
    assert repr(ranking).startswith(f"Start the run with {ranking.environment} in its environment.")


def test_a_healthy_run_is_told_to_change_nothing():
    ranking = really(lambda: [block(200).numel() for _ in range(9)], {}).snapshot.best_settings()
    assert (ranking.environment, ranking[0].settings) == (None, {})
    assert ranking.advice.startswith("No allocator setting is worth changing.")


def test_a_history_that_the_model_cannot_follow_gets_a_reason_in_place_of_figures():
    def switching():
        growing()
        gpudash.settings.update(EXPANDABLE)
        return block(300)

    snapshot = really(switching, {}).snapshot
    found = snapshot.what_if({"allocator.max_split_size_mb": 64})
    assert found.fidelity < 0.5
    assert (found.peak_reserved_bytes, found.fits, snapshot.best_settings().environment) == (None, None, None)
    assert "reproduces this history only to" in found.missing["peak_reserved_bytes"]
    assert found.verdict in repr(snapshot.best_settings())


def pinned(pin_mib, count):
    """Small blocks keep a segment of 400 MiB, and then 300 MiB is asked for, of which the driver has 224."""
    block(400)
    blocks = [(block(pin_mib), block(400 // count - pin_mib)) for _ in range(count)]
    pins = [pin for pin, _ in blocks]
    del blocks
    return pins, block(300)


def report_of(workload, start_history, settings=None):
    def run():
        import torch

        os.environ["CUDASIM_MEMORY_MIB"] = "1024"
        gpudash.settings.update(settings or {})
        gpudash.start()
        _recorder = start_history(torch)
        try:
            workload()
        except torch.OutOfMemoryError:
            report = gpudash.last_oom()
            return report, report.snapshot()
        torch.cuda.empty_cache()
        return None, torch.cuda.mem_get_info()[0]

    return in_fork(run)


def ours(_):
    return gpudash.record_allocations()


@pytest.mark.usefixtures("unhurried_search")
@pytest.mark.parametrize(
    "start_history", [ours, lambda torch: torch.cuda.memory._record_memory_history(stacks="python")]
)
def test_an_ooms_report_says_what_a_setting_would_have_left_to_spare(start_history):
    kept = []
    report, snapshot = report_of(lambda: pinned(4, 2), start_history)
    first = report.advice[0]
    _, free = report_of(lambda: kept.append(pinned(4, 2)), ours, {first.setting: first.value})
    assert f"this request would have fitted, with {free / MIB:.1f} MiB to spare" in first.text
    assert first.is_enough is None
    assert "enough" not in first.text
    assert snapshot.ooms()[-1].advice[0].text == first.text
    assert snapshot.what_if().failed_request_bytes == 300 * MIB
    assert snapshot.what_if(EXPANDABLE).verdict.endswith("What the run would have asked for after that is not known.")


@pytest.mark.usefixtures("unhurried_search")
def test_it_does_not_advise_expandable_segments_where_they_would_have_failed_too():
    def on_every_page():
        return pinned(2, 20)

    blind, _ = report_of(on_every_page, lambda _: None)
    assert "allocator.expandable_segments" in {each.setting for each in blind.advice}
    assert report_of(on_every_page, ours, EXPANDABLE)[0] is not None
    assert not [each for each in report_of(on_every_page, ours)[0].advice if each.setting]


@pytest.mark.simulator(CUDASIM_VIRTUAL_MEMORY=0)
@pytest.mark.usefixtures("unhurried_search")
def test_a_gpu_that_cannot_expand_is_told_the_split_size_that_works():
    report, snapshot = report_of(lambda: pinned(4, 2), ours)
    first = report.advice[0]
    assert [first.setting] == list(snapshot.best_settings()[0].settings) == ["allocator.max_split_size_mb"]
    assert report_of(lambda: pinned(4, 2), ours, {first.setting: first.value})[0] is None


def test_a_setting_gets_no_credit_for_closing_the_gaps_from_before_the_history():
    def late(start):
        block(400)
        pins = [pin for pin, _ in [(block(2), block(18)) for _ in range(20)]]
        start()
        return pins, block(1), block(300)

    snapshot = really(late, {}, 1024, starts_late=True).snapshot
    assert not really(late, EXPANDABLE, 1024, starts_late=True).fits
    assert (snapshot.what_if(EXPANDABLE).fits, snapshot.best_settings().environment) == (None, None)
    assert "record from earlier on" in snapshot.best_settings().advice
    assert "would have fitted" not in repr(snapshot.ooms()[-1])
