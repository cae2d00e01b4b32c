"""Says which rank ran out of memory first, which peaked highest, and which one the others waited for."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from gpudash.analysis import ranks
from gpudash.analysis.odd_ones import most_odd, odd_ones
from gpudash.analysis.ranks import Oddity, RankEvidence
from gpudash.analysis.runs.rank_summaries import RankSummary
from gpudash.analysis.runs.recorded import in_brief
from gpudash.analysis.snapshot import growth
from gpudash.analysis.steps.stragglers import IS_THE_STRAGGLER
from gpudash.model.job import Job
from gpudash.model.rank_files import RankComparison, RankFile, are_one_run, labels_of
from gpudash.model.units import counted, format_bytes, format_duration, format_time

Labels = Mapping[str, str]

_SAME_PEAK_RATIO = 1.02
_LEAST_WAIT_SHARE = 0.1
_MOST_NAMED = 8
_SEVERAL_RUNS = (
    "Some ranks have more than one file, so these may be of several runs, and no straggler is looked for. Name one "
    "run, or use a narrower pattern."
)


def _size(summary: RankSummary) -> int:
    return (summary.file.end_bytes if summary.file.peak_bytes is None else summary.file.peak_bytes) or 0


def _highest_and_usual(members: Sequence[RankSummary]) -> tuple[RankSummary, RankSummary] | None:
    """Peaks are compared with peaks. Only where no file has a history are the ends compared."""
    known = [each for each in members if each.file.peak_bytes] or [each for each in members if each.file.end_bytes]
    if len(known) < 2:
        return None
    highest, *others = sorted(known, key=_size, reverse=True)
    return highest, others[len(others) // 2]


def _peak_finding(highest: RankSummary, usual: RankSummary, labels: Labels, noun: str) -> str:
    size, usual_size = _size(highest), _size(usual)
    is_peak, shown = highest.file.peak_bytes is not None, format_bytes(size)
    if size <= _SAME_PEAK_RATIO * usual_size:
        return f"No {noun} {'peaked' if is_peak else 'ended'} much higher than the rest. The highest was at {shown}."
    more = f"which is {format_bytes(size - usual_size)} more than a usual {noun}"
    return f"{labels[highest.file.path]} {'peaked' if is_peak else 'ended'} highest, at {shown}, {more}."


def _oom_finding(files: Sequence[RankFile], labels: Labels) -> Iterator[str]:
    failed = sorted((each for each in files if each.oom_count), key=lambda each: each.first_oom_time or 0)
    times = [each.first_oom_time for each in failed if each.first_oom_time]
    if len(failed) == 1:
        when = f" at {format_time(times[0])}" if times else ""
        yield f"{labels[failed[0].path]} ran out of memory{when}, and no other did."
    elif len(times) < len(failed):
        yield f"{counted(len(failed), 'rank')} ran out of memory. The files have no times to tell which was first."
    elif failed:
        first = f"{labels[failed[0].path]} ran out of memory first, at {format_time(times[0])}"
        gap = format_duration(times[1] - times[0])
        yield f"{first}. {counted(len(failed) - 1, 'other')} followed, the next {gap} later by their own clocks."


def _cut_off_finding(cut_off: Sequence[RankFile], labels: Labels) -> Iterator[str]:
    for first in cut_off[:1]:
        when = f"stops at {format_time(first.cut_off_time or 0)}"
        others = f" {counted(len(cut_off) - 1, 'other')} stopped in the same way, later." if len(cut_off) > 1 else ""
        yield f"{labels[first.path]}'s recording {when} without an end, so it was killed or is still running.{others}"


def _waited_for_in_traces(members: Sequence[RankSummary]) -> Iterator[Oddity]:
    """A collective runs until the last rank has joined it, so that rank spends the least time in collectives."""
    shares = {
        place: each.file.communication_seconds / each.span_seconds
        for place, each in enumerate(members)
        if each.file.communication_seconds
    }
    if len(shares) < 2:
        return
    least = min(shares, key=shares.__getitem__)
    places, usual = odd_ones(shares, least, lambda place, usual: usual - shares[place] >= _LEAST_WAIT_SHARE)
    for place in places:
        times = f"where they spend {usual:.0%} of their time and it spends {shares[place]:.0%}"
        yield place, f"{IS_THE_STRAGGLER}: the others wait for it in collectives, {times}"


def _as_job(place: int, file: RankFile) -> Job:
    rank = place if file.rank is None else file.rank
    return Job(pid=place, command=file.path, rank=rank, reserved_bytes=file.peak_reserved_bytes)


def _oddities(members: Sequence[RankSummary]) -> Iterator[Oddity]:
    evidence = [
        RankEvidence(_as_job(place, each.file), each.settings, each.breakdown) for place, each in enumerate(members)
    ]
    for place, job in enumerate(ranks.compare_run(evidence, members[0].defaults)):
        yield from ((place, text) for text in job.oddities)
    yield from _waited_for_in_traces(members)


def _own_troubles(file: RankFile) -> Iterator[str]:
    if file.oom_count:
        yield "ran out of memory"
    if file.ending:
        yield f"ended with {in_brief(file.ending)}"


def _straggler_findings(members: Sequence[RankSummary], found: Sequence[Oddity], labels: Labels) -> list[str]:
    named = [
        f"{labels[members[place].file.path]} {text}." for place, text in found if text.startswith(IS_THE_STRAGGLER)
    ]
    if len(named) > _MOST_NAMED:
        return [*named[:_MOST_NAMED], f"So are {len(named) - _MOST_NAMED:,} more."]
    return named or ([] if members[0].file.kind == "snapshot" else [_why_no_straggler(members)])


def _compare_kind(members: Sequence[RankSummary]) -> tuple[list[RankFile], list[str]]:
    files = [each.file for each in members]
    labels, is_run = labels_of(files), are_one_run(files)
    found = list(_oddities(members)) if is_run else []
    cut_off = sorted((each for each in files if each.cut_off_time), key=lambda each: each.cut_off_time or 0)
    findings = [*_oom_finding(files, labels), *_cut_off_finding(cut_off, labels)]
    if pair := _highest_and_usual(members):
        findings.append(_peak_finding(*pair, labels, "rank" if is_run else "file"))
    findings += _straggler_findings(members, found, labels) if is_run else []
    oddities = {each.path: list(_own_troubles(each)) for each in files}
    # A launcher kills all the other ranks when one fails, so of many that were killed, only the first is odd.
    for each in cut_off if len(cut_off) <= most_odd(len(files)) else cut_off[:1]:
        oddities[each.path].append("was killed, or is still running")
    for place, text in found:
        oddities[files[place].path].append(text)
    return [replace(each, oddities=tuple(oddities[each.path])) for each in files], findings


def _why_no_straggler(members: Sequence[RankSummary]) -> str:
    if sum(bool(each.breakdown or each.file.communication_seconds) for each in members) >= 2:
        return "No rank was seen to keep the others waiting."
    needed = "collectives on a GPU" if members[0].file.kind == "trace" else "steps"
    return f"Which rank the others waited for cannot be told, since that takes two files with {needed}."


def _absent_ranks(files: Sequence[RankFile]) -> Iterator[str]:
    """A rank that was killed may have written nothing."""
    present = sorted({each.rank for each in files if each.rank is not None})
    gaps = [(low + 1, high - 1) for low, high in itertools.pairwise([-1, *present]) if high - low > 1]
    if 0 < len(gaps) <= _MOST_NAMED:
        named = ", ".join(str(low) if low == high else f"{low} to {high}" for low, high in gaps)
        yield f"There is no file of rank {named}."


def compare(summaries: Sequence[RankSummary], notes: Sequence[str]) -> RankComparison:
    """Files of different kinds are compared each among their own."""
    by_kind: defaultdict[str | None, list[RankSummary]] = defaultdict(list)
    for each in sorted(summaries, key=lambda each: (each.file.rank is None, each.file.rank or 0)):
        by_kind[each.file.kind].append(each)
    unread = [each.file for each in by_kind.pop(None, [])]
    compared = {str(kind): _compare_kind(members) for kind, members in by_kind.items()}
    files = [file for kind_files, _ in compared.values() for file in kind_files] + unread
    sites, title = [], ""
    if (pair := _highest_and_usual(by_kind.get("snapshot", []))) and _size(pair[0]) > _SAME_PEAK_RATIO * _size(pair[1]):
        highest, usual = pair
        sites = list(growth.between(usual.held, highest.held))
        names = labels_of([each.file for each in by_kind["snapshot"]])
        first, second = (names[each.file.path].replace("Rank ", "rank ") for each in (usual, highest))
        title = f"Call sites at which {second} (after) differs from {first} (before)"
    if not all(are_one_run(kind_files) for kind_files, _ in compared.values()):
        notes = [*notes, _SEVERAL_RUNS]
    return RankComparison(
        files=files,
        findings={kind: findings for kind, (_, findings) in compared.items()},
        call_sites=sites,
        call_sites_title=title,
        notes=[*notes, *_absent_ranks(files), *(each.missing["kind"] for each in unread)],
    )
