"""Turns a Chrome trace's events into tables. Errors are clauses."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from gpudash.analysis.packing import Ints
from gpudash.analysis.trace.chrome import NO_ARGS, ChromeEvent, ChromeTrace
from gpudash.analysis.trace.naming import is_communication
from gpudash.analysis.trace.tables import NONE, GpuWork, HostWork, Kind, TraceTables
from gpudash.model.errors import FileFormatError, briefly

T = TypeVar("T", bound=Hashable)

MAX_EVENTS = 100_000_000
MAX_STREAMS = 4096
MAX_SECONDS = 30 * 24 * 3600
_LONGEST_NAME = 10_000

_GPU_KINDS = {
    **dict.fromkeys(("kernel", "Kernel"), Kind.KERNEL),
    **dict.fromkeys(("gpu_memcpy", "Memcpy"), Kind.COPY),
    **dict.fromkeys(("gpu_memset", "Memset"), Kind.MEMSET),
}
_HOST_KINDS = {
    **dict.fromkeys(("cpu_op", "Operator"), Kind.OPERATOR),
    **dict.fromkeys(("cuda_runtime", "cuda_driver", "Runtime"), Kind.CALL),
    "user_annotation": Kind.ANNOTATION,
    "python_function": Kind.FUNCTION,
}
_LEGACY = "legacy"
"""Stands for the category of the legacy profiler's operators, which have none."""
_WHY_NO_KERNELS = {
    _LEGACY: "it was written without Kineto, by the legacy profiler, which does not trace the GPU",
    "cuda_profiler_range": (
        "CUPTI was collecting hardware counters, and in that mode it does not time kernels. Profile without "
        "profiler_metrics"
    ),
    **dict.fromkeys(("xpu_runtime", "xpu_driver"), "it is of an Intel XPU, and not of CUDA"),
    **dict.fromkeys(("mtia_runtime", "mtia_ccp_events"), "it is of an MTIA, and not of CUDA"),
    "hpu_op": "it is of an Intel Gaudi, and not of CUDA",
    **dict.fromkeys(("privateuse1_runtime", "privateuse1_driver"), "it is of another kind of device than CUDA's"),
}
"""By a category of event that shows it."""
_WAIT = re.compile(
    r"(?:cuda|cu|hip)(?:[A-Z][a-z]+Synchronize|Memcpy(?:2D|[DH]to[DH]|WithStream)?|Free(?:Host)?|MemFree)(?:_\w+)?"
)
_OLD_ANNOTATION = re.compile(r"ProfilerStep#|Optimizer\.|enumerate\(")


def _numbered(items: Iterable[T], numbers: dict[T, int]) -> Ints:
    return np.array([numbers.setdefault(item, len(numbers)) for item in items], np.int64)


def _ids(values: Iterable[Any]) -> Ints:
    return np.array([each if type(each) is int and 0 <= each < 2**53 else NONE for each in values], np.int64)


def _microseconds(events: Sequence[ChromeEvent]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    try:
        starts = np.array([event.ts for event in events], np.float64)
        durations = np.array([event.dur or 0 for event in events], np.float64)
    except ValueError as error:
        raise FileFormatError(f"an event's time is not a number ({error!s:.100})") from None
    if len(faulty := np.flatnonzero(~(np.isfinite(starts) & np.isfinite(durations)))):
        raise FileFormatError(f"its event {briefly(events[faulty[0]].name)} has no finite time")
    return starts, durations.clip(0)  # the profiler gives -1 to an event that outlasts it


def _stream_of(event: ChromeEvent) -> tuple[int, int]:
    args = event.args or NO_ARGS
    device, stream = (
        event.pid if args.device is None else args.device,
        event.tid if args.stream is None else args.stream,
    )
    if type(device) is int and type(stream) is int:
        return device, stream
    if found := re.fullmatch(r"(\d{1,9}) (?:stream )?(\d{1,18})", f"{device} {stream}"):
        return int(found[1]), int(found[2])
    raise FileFormatError(f"its GPU event {briefly(event.name)} names no device and stream")


def _parents(start: Ints, end: Ints, thread: Ints) -> Ints:
    """Gives each sorted row's enclosing row on its thread.

    A row that begins as another ends is inside it only if it takes no time.
    """
    parents: list[int] = []
    open_rows: list[int] = []
    ends, threads = end.tolist(), thread.tolist()
    for row, begins in enumerate((start + (end > start)).tolist()):
        while open_rows and (ends[open_rows[-1]] < begins or threads[open_rows[-1]] != threads[row]):
            open_rows.pop()
        parents.append(open_rows[-1] if open_rows else NONE)
        open_rows.append(row)
    return np.array(parents, np.int64)


def _rows_with(wanted: Ints, ids: Ints) -> Ints:
    """Finds a row for each wanted id, or `NONE`."""
    order = np.argsort(ids, kind="stable")
    if not len(order):
        return np.full(len(wanted), NONE)
    rows = order[np.searchsorted(ids[order], wanted).clip(max=len(order) - 1)]
    return np.where((ids[rows] == wanted) & (wanted != NONE), rows, NONE)


def _refine(kind: Ints, name: Ints, names: list[str], general: Kind, special: Kind, matches: Any) -> None:
    chosen = [number for number in np.unique(name[kind == general]).tolist() if matches(names[number])]
    kind[(kind == general) & np.isin(name, chosen)] = special


def _gpu_names(properties: object) -> dict[str, str]:
    listed = properties if isinstance(properties, list) else []
    return {
        str(each.get("id")): each["name"][:200]
        for each in listed
        if isinstance(each, dict) and isinstance(each.get("name"), str)
    }


def _rank(distributed: object) -> int | None:
    rank = distributed.get("rank") if isinstance(distributed, dict) else None
    return rank if type(rank) is int and 0 <= rank < 1 << 31 else None


def _by_category(trace: ChromeTrace) -> dict[str | None, list[ChromeEvent]]:
    """Sorts out the events that have a duration. All the GPU's categories share one list, and so do the host's."""
    if len(trace.events) > MAX_EVENTS:
        raise FileFormatError(f"it has {len(trace.events):,} events, and the limit is {MAX_EVENTS:,}")
    lists: dict[str | None, list[ChromeEvent]] = defaultdict(list)
    for categories in (_GPU_KINDS, _HOST_KINDS):
        shared: list[ChromeEvent] = []
        lists.update((category, shared) for category in categories)
    for event in trace.events:
        if event and event.ph == "X":
            lists[event.cat].append(event)
    for event in lists[None]:
        if str(event.pid).lower() == "cpu functions":
            event.cat = "cpu_op"
            lists["cpu_op"].append(event)
            lists[_LEGACY] = [event]
    if not any(lists[each] for each in ("kernel", "cpu_op", "Trace", *_WHY_NO_KERNELS)) and any(lists.values()):
        raise FileFormatError("it is a Chrome trace, but none of its events is of a kind that torch.profiler writes")
    return lists


def _warning(lost: int, mended: int) -> str | None:
    warnings = [
        lost and f"{lost:,} events have lost their time, and are left out.",
        mended
        and f"The profiler wrote invalid JSON in {mended:,} {'place' if mended == 1 else 'places'}, such as a name "
        "with quotes in it. Names were mended, and other such text was left out.",
    ]
    return " ".join(each for each in warnings if each) or None


def parse(trace: ChromeTrace) -> TraceTables:
    lists = _by_category(trace)
    gpu, host, window = lists["kernel"], lists["cpu_op"], lists["Trace"]
    events, on_gpu, on_host = gpu + host, slice(len(gpu)), slice(len(gpu), len(gpu) + len(host))
    micros, lasts = _microseconds(events + window)
    is_timed = micros != 0  # CUPTI gives 0 to an activity whose time it has lost
    zero = (
        micros[is_timed].min()
        if is_timed.any() and micros[is_timed].min() > 1e6 * MAX_SECONDS
        else micros.min(initial=np.inf)
    )
    if ((micros - zero).clip(0) + lasts).max(initial=0) > 1e6 * MAX_SECONDS:
        raise FileFormatError(f"its events span more than {MAX_SECONDS // 86400} days, which is the limit")
    lost = micros < zero
    start = np.rint(1000 * (micros - zero).clip(0)).astype(np.int64)
    end = start + np.rint(1000 * lasts).astype(np.int64)

    numbers: dict[str | None, int] = {}
    name = _numbered((event.name for event in events), numbers)
    names = [(text or "(no name)")[:_LONGEST_NAME].encode(errors="replace").decode() for text in numbers]
    kinds = _GPU_KINDS | _HOST_KINDS
    kind = np.array([kinds[event.cat or ""] for event in events], np.int64)
    _refine(kind, name, names, Kind.KERNEL, Kind.COLLECTIVE, is_communication)
    _refine(kind, name, names, Kind.CALL, Kind.WAIT, _WAIT.fullmatch)
    _refine(kind, name, names, Kind.OPERATOR, Kind.ANNOTATION, _OLD_ANNOTATION.match)
    args = [event.args or NO_ARGS for event in events]
    correlation, external = _ids(each.correlation for each in args), _ids(each.external_id for each in args)

    threads: dict[tuple[object, object], int] = {}
    thread = _numbered(((event.pid, event.tid) for event in host), threads)
    is_call = np.isin(kind[on_host], (Kind.CALL, Kind.WAIT))
    order = np.lexsort((is_call, -end[on_host], start[on_host], thread))
    order = order[~lost[on_host][order]]
    rows, thread, is_call = order + len(gpu), thread[order], is_call[order]
    parent = _parents(start[rows], end[rows], thread)
    operators = np.where(kind[rows] == Kind.OPERATOR, external[rows], NONE)
    # Some profilers number a thread in one way for its calls and in another for its operators.
    owner = _rows_with(np.where(is_call & (parent == NONE), external[rows], NONE), operators)
    is_inside = (owner != NONE) & (start[rows][owner] <= start[rows]) & (start[rows] <= end[rows][owner])
    host_work = HostWork(start[rows], end[rows], kind[rows], name[rows], thread, np.where(is_inside, owner, parent))

    launch = _rows_with(correlation[on_gpu], np.where(is_call, correlation[rows], NONE))
    # A copy to pageable memory blocks, whatever its call is named.
    blocks = np.isin(name[on_gpu], [number for number, text in enumerate(names) if "-> Pageable" in text])
    host_work.kind[launch[blocks & (launch != NONE)]] = Kind.WAIT
    orphans = np.where((launch == NONE) & (external != correlation)[on_gpu], external[on_gpu], NONE)
    launch = np.maximum(launch, _rows_with(orphans, operators))
    keys = list(map(_stream_of, gpu))
    streams = sorted({key for key, is_lost in zip(keys, lost.tolist(), strict=False) if not is_lost})
    if len(streams) > MAX_STREAMS:
        raise FileFormatError(f"it has {len(streams):,} streams, and the limit is {MAX_STREAMS:,}")
    lane = _numbered(keys, {key: number for number, key in enumerate(streams)})
    rows = np.lexsort((start[on_gpu], lane))
    rows = rows[~lost[rows]]
    size = _ids(each.size for each in args[on_gpu])
    return TraceTables(
        gpu=GpuWork(start[rows], end[rows], kind[rows], name[rows], lane[rows], launch[rows], size[rows]),
        host=host_work,
        names=names,
        streams=[list(key) for key in streams],
        threads=[f"{tid!s:.40}" for _, tid in threads],
        gpu_names=_gpu_names(trace.device_properties),
        duration=int(end[~lost].max(initial=0)),
        why_empty=next((reason for category, reason in _WHY_NO_KERNELS.items() if lists[category]), None),
        warning=_warning(int(lost.sum()), trace.mended_places),
        rank=_rank(trace.distributed),
    )
