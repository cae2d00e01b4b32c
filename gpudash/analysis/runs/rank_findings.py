"""Says which rank ran out of memory first, which peaked highest, and which one the others waited for."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpudash.analysis import ranks
from gpudash.analysis.odd_ones import most_odd, odd_ones
from gpudash.analysis.ranks import Oddity, RankEvidence
from gpudash.analysis.runs.rank_summaries import RankSummary
from gpudash.analysis.snapshot import growth
from gpudash.analysis.steps.stragglers import IS_THE_STRAGGLER
from gpudash.model.job import Job
from gpudash.model.rank_files import RankComparison, RankFile
from gpudash.model.units import counted, format_bytes, format_duration, format_time

_SAME_PEAK_RATIO = 1.02
_LEAST_WAIT_SHARE = 0.1
_MOST_NAMED = 8


def _size(summary: RankSummary) -> int:
    return (summary.file.end_bytes if summary.file.peak_bytes is None else summary.file.peak_bytes) or 0


def _highest_and_usual(members: Sequence[RankSummary]) -> tuple[RankSummary, RankSummary] | None:
    """Peaks are compared with peaks. Only where no file has a history are the ends compared."""
    known = [each for each in members if each.file.peak_bytes] or [each for each in members if each.file.end_bytes]
    if len(known) < 2:
        return None
    highest, *others = sorted(known, key=_size, reverse=True)
    return highest, others[len(others) // 2]


def _peak_finding(highest: RankSummary, usual: RankSummary) -> str:
    size, usual_size = _size(highest), _size(usual)
    is_peak, shown = highest.file.peak_bytes is not None, format_bytes(size)
    if size <= _SAME_PEAK_RATIO * usual_size:
        return f"No rank {'peaked' if is_peak else 'ended'} much higher than the rest. The highest was at {shown}."
    more = f"which is {format_bytes(size - usual_size)} more than a usual rank"
    return f"{highest.file.label} {'peaked' if is_peak else 'ended'} highest, at {shown}, {more}."


def _oom_finding(files: Sequence[RankFile]) -> Iterator[str]:
    failed = sorted((each for each in files if each.oom_count), key=lambda each: each.first_oom_time or 0)
    times = [each.first_oom_time for each in failed if each.first_oom_time]
    if len(failed) == 1:
        yield f"{failed[0].label} ran out of memory{f' at {format_time(times[0])}' if times else ''}, and no other did."
    elif len(times) < len(failed):
        yield f"{counted(len(failed), 'rank')} ran out of memory. The files have no times to tell which was first."
    elif failed:
        first = f"{failed[0].label} ran out of memory first, at {format_time(times[0])}"
        gap = format_duration(times[1] - times[0])
        yield f"{first}. {counted(len(failed) - 1, 'other')} followed, the next {gap} later by their own clocks."


def _cut_off_finding(cut_off: Sequence[RankFile], count: int) -> Iterator[str]:
    if first := min(cut_off, key=lambda each: each.cut_off_time or 0, default=None):
        when = f"stops at {format_time(first.cut_off_time or 0)}"
        others = (
            f" It is the first of {len(cut_off):,} among the {count:,} that stop in that way."
            if len(cut_off) > 1
            else ""
        )
        yield f"{first.label}'s recording {when} without an end, so it was killed or is still running.{others}"


def _waited_for_in_traces(members: Sequence[RankSummary]) -> Iterator[Oddity]:
    """A collective runs until the last rank has joined it, so that rank spends the least time in collectives."""
    shares = {
        place: each.file.communication_seconds / each.span_seconds
        for place, each in enumerate(members)
        if each.file.communication_seconds
    }
    if len({members[place].file.label for place in shares}) < 2:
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


def _compare_kind(members: Sequence[RankSummary]) -> tuple[list[RankFile], list[str]]:
    oddities = defaultdict[int, list[str]](list)
    for place, each in enumerate(members):
        oddities[place] += ["ran out of memory"] if each.file.oom_count else []
        oddities[place] += [f"ended with {each.file.ending}"] if each.file.ending else []
    found, cut_off = list(_oddities(members)), [place for place, each in enumerate(members) if each.file.cut_off_time]
    if len(cut_off) <= most_odd(len(members)):  # a launcher kills all the other ranks when one fails
        found += [(place, "was killed, or is still running") for place in cut_off]
    for place, text in found:
        oddities[place].append(text)
    files = [replace(each.file, oddities=tuple(oddities[place])) for place, each in enumerate(members)]
    findings = [*_oom_finding(files), *_cut_off_finding([files[place] for place in cut_off], len(files))]
    if pair := _highest_and_usual(members):
        findings.append(_peak_finding(*pair))
    waited_for = [f"{files[place].label} {text}." for place, text in found if text.startswith(IS_THE_STRAGGLER)]
    findings += waited_for[:_MOST_NAMED]
    if len(waited_for) > _MOST_NAMED:
        findings.append(f"So are {len(waited_for) - _MOST_NAMED:,} more.")
    if not waited_for and files[0].kind != "snapshot":
        findings.append(_why_no_straggler(members))
    return files, findings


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
        title = f"Call sites at which {highest.file.label} (after) differs from {usual.file.label} (before)"
    return RankComparison(
        files=files,
        findings={kind: findings for kind, (_, findings) in compared.items()},
        call_sites=sites,
        call_sites_title=title.replace("Rank", "rank"),
        notes=[*notes, *_absent_ranks(files), *(each.missing["kind"] for each in unread)],
    )
