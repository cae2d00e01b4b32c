"""What a trace says of its GPUs, streams, kernels and waits."""

import functools
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpudash.analysis.packing import Ints, Mask
from gpudash.analysis.trace.host import Host
from gpudash.analysis.trace.intervals import Intervals, overlap, union
from gpudash.analysis.trace.naming import short_name
from gpudash.analysis.trace.steps import warm_up
from gpudash.analysis.trace.tables import NONE, PER_SECOND, Kind, Spans, TraceTables
from gpudash.analysis.trace.verdict import Shares, judge
from gpudash.model.result import Results
from gpudash.model.trace import Gap, GpuActivity, HostSync, Kernel, PageableCopy, StreamActivity, Work
from gpudash.model.units import format_duration

Range = tuple[int, int]
"""A start and an end, in nanoseconds from the trace's start."""

GAPS = 15
"""How many are listed unless more are asked for."""
_NO_CUPTI = (
    "the profiler recorded no call to CUDA. Either it ran without the CUDA activity, or CUPTI did not start: that "
    "happens without permission to profile, beside Nsight or another CUPTI client, and on a simulator"
)


class _Group(NamedTuple):
    """The rows that share a key, with their total time and the longest of them."""

    rows: Ints
    total: int
    longest: int
    """The row."""


def _groups(spans: Spans, rows: Ints, keys: Ints) -> list[_Group]:
    """The rows that share a key, those that take longest first."""
    lasts = (spans.end - spans.start)[rows]
    order = np.lexsort((-lasts, keys))
    firsts = np.unique(keys[order], return_index=True)[1]
    totals = np.add.reduceat(lasts[order], firsts).tolist() if len(rows) else []
    found = (
        _Group(each, total, int(each[0]))
        for each, total in zip(np.split(rows[order], firsts[1:]), totals, strict=False)
    )
    return sorted(found, key=lambda group: -group.total)


def _place(spans: Spans, row: int) -> dict[str, Any]:
    return {"at": int(spans.start[row]) / PER_SECOND, "end_at": int(spans.end[row]) / PER_SECOND}


def _gaps_in(busy: Intervals, rows: Ints) -> tuple[Ints, Ints, Ints]:
    """Gives each gap's start and end, and the row that ends it. `busy` is the union of those rows."""
    return busy.end[:-1], busy.start[1:], rows[busy.first[1:]]


class TraceAnalysis:
    """Works out a trace's results, such as its kernels, gaps and waits."""

    def __init__(self, tables: TraceTables, name: str) -> None:
        self.tables, self.name, self.host = tables, name, Host(tables)
        self._gpu = tables.gpu
        self.devices = sorted({device for device, _ in tables.streams})
        self._bounds: list[int] = np.searchsorted(self._gpu.lane, np.arange(len(tables.streams) + 1)).tolist()

    def _text(self, name: Any) -> str | None:
        return None if name == NONE else self.tables.names[name]

    def _rows_of(self, device: int | None) -> Ints:
        lanes = [lane for lane, (each, _) in enumerate(self.tables.streams) if device in (None, each)]
        return np.arange(self._bounds[lanes[0]], self._bounds[lanes[-1] + 1]) if lanes else np.arange(0)

    def _of_kind(self, rows: Ints, *kinds: Kind) -> Ints:
        return rows[np.isin(self._gpu.kind[rows], kinds)]

    def _union(self, rows: Ints) -> Intervals:
        return union(self._gpu.start[rows], self._gpu.end[rows])

    def _named(self, is_wanted: Any) -> Mask:
        return np.isin(self._gpu.name, [number for number, text in enumerate(self.tables.names) if is_wanted(text)])

    @functools.cached_property
    def operators(self) -> Ints:
        """The name of the one that launched each row of the GPU's."""
        return self.host.inner_operator(self._gpu.launch)

    @property
    def why_no_kernels(self) -> str | None:
        if len(self._of_kind(self._rows_of(None), Kind.KERNEL, Kind.COLLECTIVE)):
            return None
        host = self.tables.host
        calls = [self.tables.names[name] for name in np.unique(host.name[np.isin(host.kind, (Kind.CALL, Kind.WAIT))])]
        launches = [call for call in calls if "Launch" in call]
        if any(call.startswith(("cu", "hip")) for call in launches):
            tracer = "CUPTI" if launches[0].startswith("cu") else "ROCm's tracer"
            reason = f"some were launched, but {tracer} reported none. It may be too old for this GPU or driver"
        elif launches:
            reason = f"they were launched with {launches[0]:.60}, on another kind of device than CUDA's"
        else:
            reason = "the code launched none" if calls or self.devices else _NO_CUPTI
        return f"There are no kernels in this trace: {self.tables.why_empty or reason}."

    @property
    def warnings(self) -> list[str]:
        return list(filter(None, [self.why_no_kernels, self.tables.warning]))

    @functools.cached_property
    def _recorded(self) -> Range:
        """The time from the first event to the last.

        The profiler's whole window can be mostly its own starting and stopping.
        """
        parts = [each for each in (self.tables.gpu, self.tables.host) if len(each.start)]
        return int(min(each.start.min() for each in parts)), int(max(each.end.max() for each in parts))

    def _idle(self, device: int) -> tuple[Ints, Ints, Ints]:
        rows = self._rows_of(device)
        return _gaps_in(self._union(rows), rows)

    @functools.cached_property
    def gpus(self) -> Results[GpuActivity]:
        """Figures of the whole trace, with the verdict on its steady steps."""
        found = (
            replace(gpu, limit=steady.limit, verdict=steady.verdict, warm_up_seconds=steady.warm_up_seconds)
            for gpu, steady in zip(self._whole_gpus, self.steady_gpus, strict=True)
        )
        return Results(found, self.why_no_kernels)

    @functools.cached_property
    def _whole_gpus(self) -> list[GpuActivity]:
        return self.gpus_within(self._recorded) if self.devices else []

    @functools.cached_property
    def steady_gpus(self) -> list[GpuActivity]:
        """Figures and verdicts that leave out the warm-up, if there is one."""
        whole = self._whole_gpus
        if not whole or (warm := warm_up(self.tables)) is None:
            return whole
        steps = "step" if warm.steps == 1 else f"{warm.steps} steps"
        remark = (
            f"That is for {warm.steady_steps} steady steps. The first {steps} took "
            f"{format_duration(warm.end / PER_SECOND)}, and {'is' if warm.steps == 1 else 'are'} "
            "left out as warm-up."
        )
        steady = {
            gpu.device: replace(gpu, verdict=f"{gpu.verdict} {remark}", warm_up_seconds=warm.end / PER_SECOND)
            for gpu in self.gpus_within((warm.end, self._recorded[1]))
        }
        return [steady.get(gpu.device, gpu) for gpu in whole]

    def gpus_within(self, within: Range) -> list[GpuActivity]:
        """Sums up each GPU that worked between two times."""
        is_inside = (self._gpu.end >= within[0]) & (self._gpu.start <= within[1])
        inside = (rows[is_inside[rows]] for rows in map(self._rows_of, self.devices))
        pairs = zip(self.devices, inside, strict=True)
        return [self._activity(device, rows, within) for device, rows in pairs if len(rows)]

    def _activity(self, device: int, rows: Ints, within: Range) -> GpuActivity:
        def union_of(some: Ints) -> Intervals:
            return union(self._gpu.start[some].clip(*within), self._gpu.end[some].clip(*within))

        busy = union_of(rows)
        compute, copies, collectives = (
            union_of(self._of_kind(rows, kind)) for kind in (Kind.KERNEL, Kind.COPY, Kind.COLLECTIVE)
        )
        span = max(1, int(busy.end[-1] - busy.start[0]))
        starts, ends, enders = _gaps_in(busy, rows)
        launched = self.host.launched_by(self._gpu.launch[enders])
        late, unexplained = (
            int((launched.clip(starts, ends) - starts).sum()),
            int((ends - starts)[launched == NONE].sum()),
        )
        hidden_copies, hidden_collectives = overlap(copies, compute), overlap(collectives, compute)
        alone = (collectives.total - hidden_collectives, copies.total - hidden_copies)
        spent = (busy.total, late, unexplained, *alone, compute.total)
        recorded = min(within[1], self._recorded[1]) - max(within[0], self._recorded[0])
        shares = Shares._make([*(each / span for each in spent), span / max(1, recorded)])
        limit, verdict = judge(shares)
        name = self.tables.gpu_names.get(str(device))
        reasons = {
            "name": not name and "the trace does not name this GPU",
            "copy_overlap_share": not copies.total and "nothing was copied",
            "communication_overlap_share": not collectives.total and "no collective ran",
            "host_wait_share": shares.lacks_launches and "the trace lacks many launches",
        }
        return GpuActivity(
            device=device,
            name=name or None,
            limit=limit,
            verdict=verdict,
            span_seconds=span / PER_SECOND,
            busy_seconds=busy.total / PER_SECOND,
            busy_share=busy.total / span,
            compute_seconds=compute.total / PER_SECOND,
            copy_seconds=copies.total / PER_SECOND,
            communication_seconds=collectives.total / PER_SECOND,
            copy_overlap_share=hidden_copies / copies.total if copies.total else None,
            communication_overlap_share=hidden_collectives / collectives.total if collectives.total else None,
            host_wait_share=None if reasons["host_wait_share"] else late / span,
            missing={field: reason for field, reason in reasons.items() if reason},
        )

    def streams(self, device: int | None) -> Iterator[StreamActivity]:
        spans = {gpu.device: gpu.span_seconds for gpu in self.gpus}
        for lane, (index, stream) in enumerate(self.tables.streams):
            if device in (None, index):
                rows = np.arange(self._bounds[lane], self._bounds[lane + 1])
                counts, busy = (
                    np.bincount(self._gpu.kind[rows], minlength=len(Kind)).tolist(),
                    self._union(rows).total / PER_SECOND,
                )
                yield StreamActivity(
                    device=index,
                    stream=stream,
                    kernels=counts[Kind.KERNEL] + counts[Kind.COLLECTIVE],
                    copies=counts[Kind.COPY],
                    memsets=counts[Kind.MEMSET],
                    busy_seconds=busy,
                    busy_share=busy / spans[index],
                )

    def kernels(self, device: int | None, since: int = 0) -> Iterator[Kernel]:
        rows = self._of_kind(self._rows_of(device), Kind.KERNEL, Kind.COLLECTIVE)
        rows = rows[self._gpu.start[rows] >= since]
        groups = _groups(self._gpu, rows, self._gpu.name[rows])
        whole = max(1, sum(group.total for group in groups))
        namesakes: Counter[str] = Counter()
        for group in groups:
            full_name = self.tables.names[self._gpu.name[group.longest]]
            namesakes[name := short_name(full_name)] += 1
            operators, which = np.unique(self.operators[group.rows], return_inverse=True)
            times = np.bincount(which, self._gpu.end[group.rows] - self._gpu.start[group.rows])
            yield Kernel(
                name=name if namesakes[name] == 1 else f"{name} #{namesakes[name]}",
                runs=len(group.rows),
                total_seconds=group.total / PER_SECOND,
                mean_seconds=group.total / len(group.rows) / PER_SECOND,
                kernel_time_share=group.total / whole,
                operator=self._text(operators[times.argmax()]),
                full_name=full_name,
                **_place(self._gpu, group.longest),
            )

    def gap_count(self, device: int | None) -> int:
        return sum(len(self._idle(index)[0]) for index in (self.devices if device is None else [device]))

    def gaps(self, device: int | None, count: int) -> Iterator[Gap]:
        longest = []
        for index in self.devices if device is None else [device]:
            starts, ends, enders = self._idle(index)
            chosen = np.argsort(starts - ends, kind="stable")[:count]
            longest += [(int(starts[each]), int(ends[each]), int(enders[each]), index) for each in chosen]
        for start, end, ender, index in sorted(longest, key=lambda gap: gap[0] - gap[1])[:count]:
            launched = int(self.host.launched_by(self._gpu.launch[ender : ender + 1])[0])
            was_queued = launched != NONE and 2 * launched < start + end
            activity = self.host.activity(start, end, int(self._gpu.launch[ender]))
            yield Gap(
                device=index,
                idle_seconds=(end - start) / PER_SECOND,
                at=start / PER_SECOND,
                end_at=end / PER_SECOND,
                host_activity=f"(the work was already queued) {activity}" if was_queued else activity,
                ended_by=short_name(self.tables.names[self._gpu.name[ender]]),
            )

    def _by_name_and_operator(
        self, spans: Spans, rows: Ints, launches: Ints
    ) -> Iterator[tuple[_Group, str, str | None]]:
        operators = self.host.outer_operator(launches)
        for group in _groups(spans, rows, spans.name[rows] * (len(self.tables.names) + 1) + operators[rows] + 1):
            yield group, self.tables.names[spans.name[group.longest]], self._text(operators[group.longest])

    def syncs(self) -> Iterator[HostSync]:
        host = self.tables.host
        waits = np.flatnonzero(host.kind == Kind.WAIT)
        for group, call, operator in self._by_name_and_operator(host, waits, np.arange(len(host.kind))):
            yield HostSync(
                call=call,
                operator=operator,
                calls=len(group.rows),
                total_seconds=group.total / PER_SECOND,
                longest_seconds=int(host.end[group.longest] - host.start[group.longest]) / PER_SECOND,
                **_place(host, group.longest),
            )

    def pageable_copies(self, device: int | None) -> Iterator[PageableCopy]:
        copies = self._of_kind(self._rows_of(device), Kind.COPY)
        rows = copies[self._named(lambda text: "Pageable" in text)[copies]]
        for group, name, operator in self._by_name_and_operator(self._gpu, rows, self._gpu.launch):
            sizes = self._gpu.size[group.rows]
            yield PageableCopy(
                name=name,
                operator=operator,
                copies=len(group.rows),
                size_bytes=None if (sizes == NONE).any() else sum(sizes.tolist()),
                total_seconds=group.total / PER_SECOND,
                **_place(self._gpu, group.longest),
            )

    def work(self, device: int | None, start: int, end: int, search: str) -> Iterator[Work]:
        gpu, rows = self._gpu, self._rows_of(device)
        matching = [number for number, text in enumerate(self.tables.names) if search.lower() in text.lower()]
        is_wanted = (
            (gpu.end >= start) & (gpu.start <= end) & (np.isin(gpu.name, matching) | np.isin(self.operators, matching))
        )
        rows = rows[is_wanted[rows]]
        rows = rows[np.argsort(gpu.start[rows], kind="stable")]
        columns = (
            column[rows].tolist()
            for column in (gpu.start, gpu.end, gpu.lane, gpu.kind, gpu.name, self.operators, gpu.size)
        )
        for begins, ends, lane, kind, name, operator, size in zip(*columns, strict=True):
            yield Work(
                at=begins / PER_SECOND,
                duration_seconds=(ends - begins) / PER_SECOND,
                device=self.tables.streams[lane][0],
                stream=self.tables.streams[lane][1],
                kind=Kind(kind).name.lower(),
                name=short_name(self.tables.names[name]),
                operator=self._text(operator),
                size_bytes=None if size == NONE else size,
                full_name=self.tables.names[name],
            )
