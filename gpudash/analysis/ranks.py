"""Finds the odd one out among the ranks of a run."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from gpudash.model.job import Job
from gpudash.model.settings import Value
from gpudash.model.units import MIB, format_field

Oddity = tuple[int, str]
"""A pid, and what is odd about it."""


class _Measure(NamedTuple):
    """A figure in which a rank can stand out, and by how much it must differ."""

    field: str
    words: str
    least_difference: float
    least_ratio: float
    worse: int
    """Of two ranks that differ, the one that is flagged: 1 for the higher, -1 for the lower."""


# Not allocated bytes, which depend on where in its step each rank was sampled.
_MEASURES = (
    _Measure("reserved_bytes", "reserves {} where the others reserve {}", 256 * MIB, 0.2, worse=1),
    _Measure("utilization_percent", "is {} busy where the others are {} busy", 25, 0.0, worse=-1),
)


def _outlier(ranks: Sequence[Job], measure: _Measure) -> Iterator[Oddity]:
    values: dict[int, float] = {job.pid: value for job in ranks if (value := getattr(job, measure.field)) is not None}
    if len(values) < 2:
        return
    middle = statistics.median(values.values())
    pid = max(values, key=lambda pid: (round(abs(values[pid] - middle), 3), measure.worse * values[pid]))
    usual = statistics.median(value for other, value in values.items() if other != pid)
    if abs(values[pid] - usual) >= max(measure.least_difference, measure.least_ratio * usual):
        yield pid, measure.words.format(format_field(measure.field, values[pid]), format_field(measure.field, usual))


def _troubles(ranks: Sequence[Job]) -> Iterator[Oddity]:
    """Yields each rank that has ended or is in trouble, with the words for it.

    Trouble that every rank has makes none of them odd.
    """
    for job in ranks:
        if job.ended and not all(other.ended for other in ranks):
            yield job.pid, "has ended while others run"
        if job.oom_count and not all(other.oom_count for other in ranks):
            yield job.pid, "ran out of memory"
        if job.throttle_reasons and all(job.throttle_reasons != o.throttle_reasons for o in ranks if o is not job):
            yield job.pid, f"is slowed by {', '.join(job.throttle_reasons)}"


def _disagreements(ranks: Sequence[Job], settings: Mapping[int, Mapping[str, Value]]) -> dict[str, dict[int, Value]]:
    by_key: defaultdict[str, dict[int, Value]] = defaultdict(dict)
    for job in ranks:
        for key, value in settings[job.pid].items():
            by_key[key][job.pid] = value
    return {key: values for key, values in by_key.items() if len(set(values.values())) > 1}


def _compare_run(ranks: Sequence[Job], settings: Mapping[int, Mapping[str, Value]]) -> Iterator[Job]:
    running = [job for job in ranks if not job.ended]
    findings = [*_troubles(ranks), *(finding for measure in _MEASURES for finding in _outlier(running, measure))]
    disagreements = _disagreements(running, settings)
    for key, values in disagreements.items():
        [(usual, _)] = Counter(values.values()).most_common(1)  # a tie goes to the lowest rank
        findings += [(pid, f"has {key} = {value!r}") for pid, value in values.items() if value != usual]
    for job in ranks:
        differing = {key: values[job.pid] for key, values in disagreements.items() if job.pid in values}
        yield replace(
            job, oddities=tuple(text for pid, text in findings if pid == job.pid), differing_settings=differing
        )


def compare(jobs: Sequence[Job], settings: Mapping[int, Mapping[str, Value]]) -> list[Job]:
    """The same jobs, each run's together and in rank order, with their oddities. `settings` is by pid."""
    runs: defaultdict[object, list[Job]] = defaultdict(list)
    for job in sorted(jobs, key=lambda job: job.pid):
        runs[job.group or job.pid].append(job)
    compared: list[Job] = []
    for ranks in runs.values():
        # Jobs started from one Slurm script all have rank 0, and are no run.
        is_run = len({job.rank for job in ranks}) > 1
        compared += _compare_run(sorted(ranks, key=lambda job: job.rank or 0), settings) if is_run else ranks
    return compared
