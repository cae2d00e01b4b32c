"""Compares two recordings: their memory, their steps and their set-up."""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from gpudash.analysis import job_figures
from gpudash.analysis.runs.changes import basis_of, change, differences, new_ooms
from gpudash.analysis.runs.recorded import RecordedRun, in_brief
from gpudash.analysis.steps import blocks, shares
from gpudash.model.run_diff import Change, RunChanges
from gpudash.model.settings import Value
from gpudash.model.steps import PHASES, StepBatch, TimeBreakdown, pace_of

_NO_GPU, _NO_STEPS = "that run did not allocate on a GPU", "that run has no steps"
_LEAST_PHASE_SHARE = 0.01
_NOTABLE_PAUSES, _FEWEST_NEW_PAUSES = 1.05, 3
_SAMPLED_PEAK = (
    "a process had peaked higher before its recording began, so its peak there is only sampled and may be too low. "
    "Call torch.cuda.reset_peak_memory_stats() before gpudash.record()"
)
_OTHER_NOISE = "The margins are from the scatter within each run. A busy machine can add a few percent between runs."


class SteppedRun(NamedTuple):
    """A recording with the latest steps of its main loop."""

    run: RecordedRun
    batches: Sequence[StepBatch]

    def ordinary_steps(self) -> list[int]:
        """Gives the microseconds of each step that had no pause."""
        return [
            each for batch in self.batches for place, each in enumerate(batch.microseconds) if place not in batch.pauses
        ]

    def all_steps(self) -> list[int]:
        return [each for batch in self.batches for each in batch.microseconds]

    def steady_bytes(self) -> int | None:
        sizes = [each for batch in self.batches for each in batch.allocated_bytes if each is not None]
        return statistics.median_low(sizes[len(sizes) // 2 :]) if sizes else None

    def breakdown(self) -> TimeBreakdown | None:
        return shares.break_down(self.batches, math.inf) if self.batches else None

    def versions(self) -> dict[str, Value | None]:
        gpus = sorted({str(gpu.name) for gpu in job_figures.used_gpus(self.run.parts)})
        return {**self.run.parts.get("software", {}), "gpu": ", ".join(gpus) or None}


def _peak(old: RecordedRun, new: RecordedRun) -> Change:
    found = change("peak allocated", "bytes", old.peak_bytes, new.peak_bytes, why_unknown=_NO_GPU, is_checked=True)
    is_certain = not old.is_peak_sampled and (not new.is_peak_sampled or found.outcome == "higher")
    if is_certain or found.missing:
        return found
    return replace(found, outcome=None, change_share=None, missing={"change_share": _SAMPLED_PEAK})


def _memory(old: SteppedRun, new: SteppedRun) -> Iterator[Change]:
    yield _peak(old.run, new.run)
    if None in (steady := (old.steady_bytes(), new.steady_bytes())):
        # This depends on where in its cycle each sample fell, so it is not checked.
        yield change("usual allocated", "bytes", old.run.usual_bytes, new.run.usual_bytes, why_unknown=_NO_GPU)
    else:
        yield change("steady allocated", "bytes", *steady, is_checked=True)
    yield change(
        "peak reserved", "bytes", old.run.peak_reserved_bytes, new.run.peak_reserved_bytes, why_unknown=_NO_GPU
    )


def _step_time(name: str, old: Sequence[int], new: Sequence[int]) -> Change:
    before, after = blocks.cut(old), blocks.cut(new)
    if before and after:
        means = blocks.mean_seconds(before), blocks.mean_seconds(after)
        margin = max(blocks.LEAST_CHANGE, means[1] / means[0] * math.expm1(blocks.error_of_ratio(before, after)))
        return change(name, "seconds", *means, margin_share=margin, is_checked=True)
    old_mean, new_mean = (statistics.fmean(each) / 1e6 if each else None for each in (old, new))
    found = change(name, "seconds", old_mean, new_mean, why_unknown=_NO_STEPS, is_checked=True)
    needed = f"{blocks.FEWEST_STEPS} steps after the warm-up in each run, or nine bursts of them,"
    too_few = {"outcome": f"it takes {needed} to tell a change from noise"}
    return replace(found, outcome=None, missing=found.missing or too_few)


def _has_pauses(breakdown: TimeBreakdown) -> bool:
    return pace_of(breakdown) > _NOTABLE_PAUSES * (breakdown.step_seconds or 0)


def _with_pauses(old: SteppedRun, new: SteppedRun, *, had_pauses: bool) -> Change:
    """With only a few pauses, the mean depends on how many fell into each run. It is then checked if they are new."""
    found = _step_time("step time with pauses", old.all_steps(), new.all_steps())
    if found.outcome:
        return found
    are_new = not had_pauses and sum(len(batch.pauses) for batch in new.batches) >= _FEWEST_NEW_PAUSES
    if are_new and (found.change_share or 0) > 0:
        return replace(found, outcome="higher", missing={})
    return replace(found, is_checked=False)


def _phases(old: TimeBreakdown, new: TimeBreakdown) -> Iterator[Change]:
    """Gives the time that each phase takes of a step. Shares would all move when one phase does."""
    for name in PHASES if old.phases and new.phases else ():
        if max(old.phases[name].share, new.phases[name].share) >= _LEAST_PHASE_SHARE:
            before, after = (each.phases[name].share * pace_of(each) for each in (old, new))
            margin = math.hypot(*(each.phases[name].margin * pace_of(each) for each in (old, new)))
            found = change(name, "seconds", before, after, margin_share=margin / before if before else None)
            yield found if abs(after - before) > margin else replace(found, outcome="no measurable change")


def compare(old: SteppedRun, new: SteppedRun) -> RunChanges:
    figures, notes = list(_memory(old, new)), []
    before, after, steps = old.breakdown(), new.breakdown(), (old.ordinary_steps(), new.ordinary_steps())
    if before or after:
        figures.append(_step_time("step time", *steps))
    if before and after:
        notes += [basis_of(before.step_count, after.step_count), _OTHER_NOISE]
        if _has_pauses(before) or _has_pauses(after):
            figures.append(_with_pauses(old, new, had_pauses=_has_pauses(before)))
    failures = new_ooms(len(old.run.oom_times), len(new.run.oom_times))
    if new.run.ending and not old.run.ending:
        failures.append(f"The second run ended with {in_brief(new.run.ending).rstrip('.')}.")
    if new.run.cut_off_time and not old.run.cut_off_time:
        failures.append("The second recording has no end, so its run was killed or is still going.")
    return RunChanges(
        kind="recording",
        figures=figures,
        failures=failures,
        phases=list(_phases(before, after)) if before and after else [],
        settings=differences(*(job_figures.setting_values(each.run.parts) for each in (old, new))),
        versions=differences(old.versions(), new.versions()),
        notes=notes,
    )
