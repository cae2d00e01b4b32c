"""Finds the odd ones among the ranks of a run, whether they are on this machine, in a fleet or in files."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Generic, NamedTuple, TypeVar

from gpudash.analysis.odd_ones import most_odd, odd_ones
from gpudash.analysis.steps import stragglers
from gpudash.model.job import NOT_ANSWERING, Job
from gpudash.model.settings import Value
from gpudash.model.steps import TimeBreakdown
from gpudash.model.units import MIB, format_duration, format_field

J = TypeVar("J", bound=Job)

Oddity = tuple[int, str]
"""A rank's place in the list, and what is odd about it."""


@dataclass(frozen=True)
class RankEvidence(Generic[J]):
    """All that a rank is compared by. `breakdown` is there only while it runs steps."""

    job: J
    settings: Mapping[str, Value] = field(default_factory=dict)
    breakdown: TimeBreakdown | None = None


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
_SLOW_STEP_RATIO = 1.5


def _known(jobs: Mapping[int, Job], name: str) -> dict[int, float]:
    return {place: value for place, job in jobs.items() if (value := getattr(job, name)) is not None}


def _far_from_the_rest(jobs: Mapping[int, Job], measure: _Measure) -> tuple[list[int], float]:
    if len(values := _known(jobs, measure.field)) < 2:
        return [], 0
    middle = statistics.median(values.values())
    farthest = max(values, key=lambda place: (round(abs(values[place] - middle), 3), measure.worse * values[place]))
    return odd_ones(
        values,
        farthest,
        lambda place, usual: abs(values[place] - usual) >= max(measure.least_difference, measure.least_ratio * usual),
    )


def _does(job: Job, measures: Iterable[_Measure]) -> str:
    return " and ".join(each.words.format(format_field(each.field, getattr(job, each.field))) for each in measures)


def _outliers(jobs: Mapping[int, Job], measures: Sequence[_Measure]) -> Iterator[Oddity]:
    """Of two ranks neither is the usual one, so they get one statement about the pair."""
    found = {measure: far for measure in measures if (far := _far_from_the_rest(jobs, measure))[0]}
    if found and len(jobs) == 2:
        [place], _ = next(iter(found.values()))
        [other] = (job for each, job in jobs.items() if each != place)
        yield place, f"{_does(jobs[place], found)}, where rank {other.rank} {_does(other, found)}"
        return
    for measure, (places, usual) in found.items():
        others = measure.others_words.format(format_field(measure.field, usual))
        yield from ((place, f"{_does(jobs[place], [measure])} where the others {others}") for place in places)


def _troubles(jobs: Sequence[Job]) -> Iterator[Oddity]:
    """Yields each rank that has ended or is in trouble, with the words for it.

    Trouble that every rank has makes none of them odd.
    """
    all_ended, all_ran_out = all(job.ended for job in jobs), all(job.oom_count for job in jobs)
    any_answers = any(job.is_answering and not job.ended for job in jobs)
    throttles = Counter(job.throttle_reasons for job in jobs)
    for place, job in enumerate(jobs):
        if job.ended and not all_ended:
            yield place, "has ended while others run"
        if not job.is_answering and any_answers:
            yield place, NOT_ANSWERING
        if job.oom_count and not all_ran_out:
            yield place, "ran out of memory"
        if job.throttle_reasons and throttles[job.throttle_reasons] <= most_odd(len(jobs)):
            yield place, f"is slowed by {', '.join(job.throttle_reasons)}"


def _slow_ones(jobs: Mapping[int, Job], breakdowns: Mapping[int, TimeBreakdown]) -> Iterator[Oddity]:
    """Ranks that move in step have a straggler at most. One that does not is slow if its own steps are."""
    yield from ((place, str(found)) for place, found in stragglers.find(breakdowns).items())
    if len(times := _known(jobs, "step_seconds")) < 2:
        return
    in_step = stragglers.in_step(breakdowns)
    places, usual = odd_ones(
        times,
        max(times, key=times.__getitem__),
        lambda place, usual: place not in in_step and times[place] >= _SLOW_STEP_RATIO * usual,
    )
    for place in places:
        yield place, f"takes {format_duration(times[place])} a step where the others take {format_duration(usual)}"


def _disagreements(settings: Mapping[int, Mapping[str, Value]]) -> dict[str, dict[int, Value]]:
    by_key: defaultdict[str, dict[int, Value]] = defaultdict(dict)
    for place, values in settings.items():
        for key, value in values.items():
            by_key[key][place] = value
    return {key: values for key, values in by_key.items() if len(set(values.values())) > 1}


def compare_run(ranks: Sequence[RankEvidence[J]], defaults: Mapping[str, Value] | None = None) -> list[J]:
    """Gives the jobs of one run, which come in rank order, with their oddities. `defaults` are the settings'."""
    # Jobs started from one Slurm script all have rank 0, and are no run.
    if len({each.job.rank for each in ranks}) < 2:
        return [each.job for each in ranks]
    running = {place: each.job for place, each in enumerate(ranks) if each.job.is_answering and not each.job.ended}
    findings = list(_troubles([each.job for each in ranks]))
    # While a rank is missing, the others wait for it, and how busy they are says nothing about them.
    findings += _outliers(running, _MEASURES if len(running) == len(ranks) else _MEASURES[:1])
    findings += _slow_ones(running, {place: found for place in running if (found := ranks[place].breakdown)})
    disagreements = _disagreements({place: ranks[place].settings for place in running})
    for key, values in disagreements.items():
        counts, default = Counter(values.values()), (defaults or {}).get(key)
        usual = max(counts, key=lambda value: (counts[value], value == default))  # then the lowest rank's
        findings += [(place, f"has {key} = {value!r}") for place, value in values.items() if value != usual]
    oddities = defaultdict(list)
    for place, text in findings:
        oddities[place].append(text)
    return [
        replace(
            each.job,
            oddities=tuple(oddities[place]),
            differing_settings={key: values[place] for key, values in disagreements.items() if place in values},
        )
        for place, each in enumerate(ranks)
    ]


def compare(jobs: Iterable[RankEvidence[Job]], defaults: Mapping[str, Value]) -> list[Job]:
    """Gives the jobs of one machine, each run's together and in rank order, with their oddities."""
    runs: defaultdict[object, list[RankEvidence[Job]]] = defaultdict(list)
    for each in sorted(jobs, key=lambda each: each.job.pid):
        runs[each.job.group or each.job.pid].append(each)
    compared: list[Job] = []
    for members in runs.values():
        # A rank that ended and was started again, or is of an earlier run on the same port, is not compared.
        latest = {each.job.rank: each for each in sorted(members, key=lambda each: not each.job.ended)}
        ranks = [each for each in members if not each.job.ended or each is latest[each.job.rank]]
        compared += compare_run(sorted(ranks, key=lambda each: each.job.rank or 0), defaults)
        compared += [each.job for each in members if each not in ranks]
    return compared
