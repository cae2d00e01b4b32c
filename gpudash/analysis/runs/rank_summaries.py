"""Sums up one rank's file, so that the file itself can be let go before the next is read."""

from dataclasses import dataclass, field, replace

from gpudash.analysis import job_figures
from gpudash.analysis.runs.recorded import RecordedRun
from gpudash.analysis.snapshot.contents import Contents
from gpudash.analysis.snapshot.device_analysis import Held
from gpudash.analysis.trace.trace_analysis import TraceAnalysis
from gpudash.model.rank_files import COLUMNS, RankFile
from gpudash.model.settings import Value
from gpudash.model.steps import TimeBreakdown

_NO_GPU = "it did not allocate on a GPU"


@dataclass(frozen=True)
class RankSummary:
    """A file's row, with the little more that comparing it takes.

    Attributes:
        held: A snapshot's call sites at its peak, or at its end if it has no history.
        span_seconds: How long a trace's GPU was at work.
    """

    file: RankFile
    held: Held = field(default_factory=dict)
    breakdown: TimeBreakdown | None = None
    settings: dict[str, Value] = field(default_factory=dict)
    defaults: dict[str, Value] = field(default_factory=dict)
    span_seconds: float = 0.0


def _explained(file: RankFile, reason: str) -> RankFile:
    return replace(file, missing={name: reason for name in COLUMNS[str(file.kind)] if getattr(file, name) is None})


def of_recording(file: RankFile, run: RecordedRun) -> RankSummary:
    breakdown = run.parts.get("time_breakdown")
    file = replace(
        file,
        peak_bytes=run.peak_bytes,
        peak_reserved_bytes=run.peak_reserved_bytes,
        oom_count=len(run.oom_times),
        first_oom_time=min(run.oom_times, default=None),
        ending=run.ending,
        cut_off_time=run.cut_off_time,
        step_seconds=breakdown and breakdown.step_seconds,
    )
    return RankSummary(
        _explained(file, _NO_GPU if run.peak_bytes is None else "it ran no steps"),
        breakdown=breakdown,
        settings=job_figures.setting_values(run.parts),
        defaults=job_figures.setting_defaults(run.parts),
    )


def of_snapshot(file: RankFile, contents: Contents) -> RankSummary:
    if not contents.devices:
        return RankSummary(_explained(file, _NO_GPU))
    summary = contents.devices[contents.main_device].summary()
    histories = [each.history for each in contents.devices.values()]
    ooms = [(each.start_us, event.start) for each in histories for event in each.events if event.kind == "oom"]
    file = replace(
        file,
        peak_bytes=summary.peak_requested_bytes,
        peak_reserved_bytes=summary.peak_reserved_bytes,
        end_bytes=summary.requested_bytes,
        oom_count=len(ooms),
        first_oom_time=min(((start + tick) / 1e6 for start, tick in ooms if start), default=None),
    )
    held = contents.held(contents.main_device, "end" if file.peak_bytes is None else "peak")
    return RankSummary(_explained(file, summary.missing.get("peak_requested_bytes", "")), held=held)


def of_trace(file: RankFile, trace: TraceAnalysis) -> RankSummary:
    if not (gpu := max(trace.gpus, key=lambda each: each.busy_seconds, default=None)):
        return RankSummary(_explained(file, "the trace has no work on a GPU"))
    file = replace(
        file,
        busy_share=gpu.busy_share,
        compute_seconds=gpu.compute_seconds,
        communication_seconds=gpu.communication_seconds,
    )
    return RankSummary(file, span_seconds=gpu.span_seconds)
