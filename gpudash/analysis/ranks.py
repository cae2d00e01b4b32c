"""Finds the odd one out among the ranks of a run."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from gpudash.analysis.steps import stragglers
from gpudash.model.job import Job
from gpudash.model.settings import Value
from gpudash.model.steps import TimeBreakdown
from gpudash.model.units import MIB, format_field

Oddity = tuple[int, str]
"""A pid, and what is odd about it."""
Settings = Mapping[int, Mapping[str, Value]]
"""Each job's values, by its pid."""
Breakdowns = Mapping[int, TimeBreakdown | None]
"""Where the time goes in each job that is running steps, by its pid."""


class _Measure(NamedTuple):
    """A figure in which a rank can stand out, and by how much it must differ."""

    field: str
    words: str
    """What a rank does, with a place for the figure."""
    others_words: str
    least_difference: float
    least_ratio: float
    worse: int
    """Of two ranks that differ, the one that is flagged: 1 for the higher, -1 for the lower."""


# Not allocated bytes, which depend on where in its step each rank was sampled.
_MEASURES = (
    _Measure("reserved_bytes", "reserves {}", "reserve {}", 256 * MIB, 0.2, worse=1),
    _Measure("utilization_percent", "is {} busy", "are {} busy", 25, 0.0, worse=-1),
)


def _outlier(ranks: Sequence[Job], measure: _Measure) -> tuple[int, float] | None:
    """Gives the pid of the rank that stands out, if one does, and the others' median."""
    values: dict[int, float] = {job.pid: value for job in ranks if (value := getattr(job, measure.field)) is not None}
    if len(values) < 2:
        return None
    middle = statistics.median(values.values())
    pid = max(values, key=lambda pid: (round(abs(values[pid] - middle), 3), measure.worse * values[pid]))
    usual = statistics.median(value for other, value in values.items() if other != pid)
    stands_out = abs(values[pid] - usual) >= max(measure.least_difference, measure.least_ratio * usual)
    return (pid, usual) if stands_out else None


def _does(job: Job, measures: Iterable[_Measure]) -> str:
    return " and ".join(each.words.format(format_field(each.field, getattr(job, each.field))) for each in measures)


def _outliers(ranks: Sequence[Job], measures: Sequence[_Measure]) -> Iterator[Oddity]:
    """Of two ranks neither is the usual one, so they get one statement about the pair."""
    by_pid = {job.pid: job for job in ranks}
    found = {measure: outlier for measure in measures if (outlier := _outlier(ranks, measure))}
    if found and len(ranks) == 2:
        job = by_pid.pop(next(iter(found.values()))[0])
        [other] = by_pid.values()
        yield job.pid, f"{_does(job, found)}, where rank {other.rank} {_does(other, found)}"
        return
    for measure, (pid, usual) in found.items():
        others = measure.others_words.format(format_field(measure.field, usual))
        yield pid, f"{_does(by_pid[pid], [measure])} where the others {others}"


def _troubles(ranks: Sequence[Job]) -> Iterator[Oddity]:
    """Yields each rank that has ended or is in trouble, with the words for it.

    Trouble that every rank has makes none of them odd.
    """
    for job in ranks:
        if job.ended and not all(other.ended for other in ranks):
            yield job.pid, "has ended while others run"
        if not job.is_answering and any(other.is_answering and not other.ended for other in ranks):
            yield job.pid, "is not answering"
        if job.oom_count and not all(other.oom_count for other in ranks):
            yield job.pid, "ran out of memory"
        if job.throttle_reasons and all(job.throttle_reasons != o.throttle_reasons for o in ranks if o is not job):
            yield job.pid, f"is slowed by {', '.join(job.throttle_reasons)}"


def _disagreements(ranks: Sequence[Job], settings: Settings) -> dict[str, dict[int, Value]]:
    by_key: defaultdict[str, dict[int, Value]] = defaultdict(dict)
    for job in ranks:
        for key, value in settings[job.pid].items():
            by_key[key][job.pid] = value
    return {key: values for key, values in by_key.items() if len(set(values.values())) > 1}


def _straggler(ranks: Sequence[Job], times: Breakdowns) -> Iterator[Oddity]:
    if found := stragglers.find({job.pid: breakdown for job in ranks if (breakdown := times.get(job.pid))}):
        yield found[0], str(found[1])


def _compare_run(
    ranks: Sequence[Job], settings: Settings, defaults: Mapping[str, Value], times: Breakdowns
) -> Iterator[Job]:
    running = [job for job in ranks if job.is_answering and not job.ended]
    # While a rank is missing, the others wait for it, and how busy they are says nothing about them.
    findings = [*_troubles(ranks), *_outliers(running, _MEASURES if len(running) == len(ranks) else _MEASURES[:1])]
    findings += _straggler(running, times)
    disagreements = _disagreements(running, settings)
    for key, values in disagreements.items():
        counts = Counter(values.values())
        usual = max(counts, key=lambda value: (counts[value], value == defaults.get(key)))  # then the lowest rank's
        findings += [(pid, f"has {key} = {value!r}") for pid, value in values.items() if value != usual]
    for job in ranks:
        differing = {key: values[job.pid] for key, values in disagreements.items() if job.pid in values}
        yield replace(
            job, oddities=tuple(text for pid, text in findings if pid == job.pid), differing_settings=differing
        )


def compare(
    jobs: Sequence[Job], settings: Settings, defaults: Mapping[str, Value], times: Breakdowns | None = None
) -> list[Job]:
    """Gives the same jobs, each run's together and in rank order, with their oddities."""
    runs: defaultdict[object, list[Job]] = defaultdict(list)
    for job in sorted(jobs, key=lambda job: job.pid):
        runs[job.group or job.pid].append(job)
    compared: list[Job] = []
    for members in runs.values():
        # A rank that ended and was started again, or is of an earlier run on the same port, is not compared.
        latest = {job.rank: job for job in sorted(members, key=lambda job: not job.ended)}
        ranks = [job for job in members if not job.ended or job is latest[job.rank]]
        # Jobs started from one Slurm script all have rank 0, and are no run.
        is_run = len({job.rank for job in ranks}) > 1
        compared += (
            _compare_run(sorted(ranks, key=lambda job: job.rank or 0), settings, defaults, times or {})
            if is_run
            else ranks
        )
        compared += [job for job in members if job not in ranks]
    return compared
