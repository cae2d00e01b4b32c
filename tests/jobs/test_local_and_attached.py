"""Every call that takes `source=` gives the same result or the same error in a job and from outside it."""

import contextlib
import inspect
from pathlib import Path

import gpudash
from gpudash.histories import parts
from gpudash.sources.published import attach
from tests.jobs.outcomes import outcome
from tests.jobs.running import Running
from tests.support import eventually, is_older

# `…` stands for `source=`. A call that changes something takes it back, and one whose result moves picks what does not.
RESULTS = [
    "breakdown(…)",
    "breakdown('cuda:1', …)",
    "holders(np.int64(0), …)",
    "holders(1, …)",
    "[release_tracebacks(…), release_outputs(…)]",
    "last_oom(…)",
    "last_oom(…).snapshot().blocks()",
    "findings(…)",
    "spans(…)",
    "[steps(…)[:2], type(time_breakdown(…)).__name__, setting_effects(…)[:0]]",
    "[history(…).device, history(0, …).marks[:2], sorted(history(…).curves)]",
    "snapshot(…).blocks()",
    "[(recording := record_allocations(50, …)).cost, recording.stop(), recording.snapshot().summary().segments]",
    "[fact for key, fact in system(start_cuda=True, …).facts.items() if key.startswith(('gpu.', 'setting.'))]",
    "[each for each in settings.describe(…) if each.is_common]",
    "settings.preset('fastest', …)",
    "[settings.update({'cudnn.benchmark': np.True_}, …), settings.export(…), settings.undo(…)]",
    "[settings.update(matmul_precision='high', …), settings.reset('matmul.precision', …), settings.reset(…)]",
    "settings.clear_cufft_plans(…)",
    "[profile_steps(1, …).name[:13], last_trace(…).name[:13]]",
    "next_step_module_memory(…)",
]
ERRORS = {
    "breakdown('banana', …)": "UnknownDeviceError",
    "breakdown(1.5, …)": "UnknownDeviceError",
    "holders(7, …)": "UnknownDeviceError",
    "history('cuda:7', …)": "UnknownDeviceError",
    "spans('banana', …)": "UnknownDeviceError",
    "record_allocations(0, …)": "InvalidArgumentError",
    "next_step_module_memory(timeout_seconds=0, …)": "InvalidArgumentError",
    "profile_steps(0, …)": "InvalidArgumentError",
    "settings.preset('best', …)": "InvalidArgumentError",
    "settings.update({'cudnn.benchmrak': True}, …)": "UnknownSettingError",
    "settings.update({'cudnn.benchmark': 'yes'}, …)": "InvalidArgumentError",
    "settings.update({'cudnn.benchmark': None}, …)": "InvalidArgumentError",
    "settings.update(allocator_max_split_size_mb=3, …)": "InvalidArgumentError",
    "settings.update(allocator_memory_fraction=float('nan'), …)": "InvalidArgumentError",
    "settings.update(cudnn_benchmark_limit=b'x', …)": "InvalidArgumentError",
    "settings.preset(None, …)": "InvalidArgumentError",
    "settings.reset('banana', …)": "UnknownSettingError",
    "settings.undo(…)": "UnavailableError",
}
if is_older("torch", "2.8"):
    ERRORS["next_step_module_memory(…)"] = "UnavailableError"
# `show` gives a widget, which the browser tests open both ways. The other is safe only on the job's own main thread.
DIFFERENT_BY_DESIGN = {"show", "release_cublas_workspaces"}
BEFORE = """
import gpudash, outcomes
with gpudash.mark("failing"):
    try:
        torch.empty(1 << 40, device="cuda")
    except torch.OutOfMemoryError:
        pass
"""


def test_no_call_is_left_out():
    public = {name: getattr(gpudash, name) for name in gpudash.__all__ if name.islower()}
    public |= {f"settings.{name}": each for name, each in inspect.getmembers(gpudash.settings) if name[0] != "_"}
    with_source = {
        name for name, each in public.items() if callable(each) and "source" in inspect.signature(each).parameters
    }
    assert {name for name in with_source if f"{name}(" not in " ".join(RESULTS)} == DIFFERENT_BY_DESIGN


def test_results_errors_and_parts_are_the_same(tmp_path):
    with Running(tmp_path, Path(__file__).with_name("idle_job.py")) as job:
        job.training_jobs()
        job.execute(BEFORE)
        eventually(lambda: gpudash.spans(source=job.pid) and len(gpudash.history(source=job.pid).curves) == 11)
        for call in [*ERRORS, *RESULTS]:
            local = job.evaluate(f"outcomes.outcome({call!r}, None)")
            assert outcome(call, job.pid) == local, call
            assert (local[0] if "Error" in str(local)[:25] else None) == ERRORS.get(call), call

        job.execute("from gpudash.sampling import lifecycle")
        types = "{name: type(part).__name__ for name, part in lifecycle.require().history.parts().items()}"
        local = job.evaluate(types)
        with contextlib.closing(attach(job.pid)) as attached:
            assert {name: type(part).__name__ for name, part in attached.history.parts().items()} == local
        assert {name.partition("/")[0] for name in local} <= parts.TYPES.keys()
