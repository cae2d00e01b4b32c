"""Compares two traces by kernel."""

from collections import Counter
from dataclasses import dataclass

from gpudash.analysis.runs.changes import basis_of, change, differences
from gpudash.analysis.trace import steps
from gpudash.analysis.trace.naming import short_name
from gpudash.analysis.trace.trace_analysis import TraceAnalysis
from gpudash.model.errors import UnavailableError
from gpudash.model.run_diff import KernelChange, RunChanges

_FIGURES = (
    ("elapsed time", "span_seconds", True),
    ("busy time", "busy_seconds", True),
    ("computing", "compute_seconds", False),
    ("copying", "copy_seconds", False),
    ("in collectives", "communication_seconds", False),
)
_ONE_SAMPLE = "A trace is one short sample, so a change of a few percent can be noise."


@dataclass(frozen=True)
class _Totals:
    """The busiest GPU of a trace, with its figures divided by a number of steps."""

    figures: dict[str, float]
    seconds: dict[str, float]
    runs: dict[str, float]
    gpu_name: str | None


def _totals(trace: TraceAnalysis, steady: steps.SteadySteps | None) -> _Totals:
    start, count = steady or (0, 1)
    gpu = max(trace.gpus_within((start, trace.tables.duration)), key=lambda each: each.busy_seconds, default=None)
    if gpu is None or trace.why_no_kernels:
        raise UnavailableError(
            f"{trace.name} cannot be compared. {trace.why_no_kernels or 'Its steps have no kernels.'}"
        )
    seconds, runs = Counter[str](), Counter[str]()
    for kernel in trace.kernels(gpu.device, since=start):
        # Another tile size or data type makes another variant of a kernel, which does the same job.
        name = short_name(kernel.full_name)
        seconds.update({name: kernel.total_seconds})
        runs[name] += kernel.runs
    return _Totals(
        {field: getattr(gpu, field) / count for _, field, _ in _FIGURES},
        {name: each / count for name, each in seconds.items()},
        {name: each / count for name, each in runs.items()},
        gpu.name,
    )


def compare(old: TraceAnalysis, new: TraceAnalysis) -> RunChanges:
    old_steps, new_steps = steps.steady(old.tables), steps.steady(new.tables)
    if old_steps and new_steps:
        basis = basis_of(old_steps.steps, new_steps.steps)
    else:
        old_steps = new_steps = None
        basis = "Times are for the whole of each trace, since they do not both mark steps."
    before, after = _totals(old, old_steps), _totals(new, new_steps)
    kernels = (
        KernelChange(
            name=name,
            before_seconds=before.seconds.get(name, 0.0),
            after_seconds=after.seconds.get(name, 0.0),
            change_seconds=round(after.seconds.get(name, 0.0) - before.seconds.get(name, 0.0), 9),
            before_runs=before.runs.get(name, 0.0),
            after_runs=after.runs.get(name, 0.0),
        )
        for name in after.seconds | before.seconds
    )
    return RunChanges(
        kind="trace",
        figures=[
            change(name, "seconds", before.figures[field], after.figures[field], is_checked=is_checked)
            for name, field, is_checked in _FIGURES
            if before.figures[field] or after.figures[field]
        ],
        kernels=sorted((each for each in kernels if each.change_seconds), key=lambda each: -abs(each.change_seconds)),
        versions=differences({"gpu": before.gpu_name}, {"gpu": after.gpu_name}),
        notes=[basis, _ONE_SAMPLE, *old.warnings, *new.warnings],
    )
