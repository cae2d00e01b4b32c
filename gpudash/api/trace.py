"""`Trace`: which kernels ran where, and why the GPU waited."""

import gzip
import html
import math
import numbers
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from gpudash.analysis.trace.page_data import TracePageData
from gpudash.analysis.trace.tables import PER_SECOND, TraceTables
from gpudash.analysis.trace.trace_analysis import GAPS, TraceAnalysis
from gpudash.api.paths import PathLike, checked_path, write_file
from gpudash.files.captures import read_capture
from gpudash.model.errors import InvalidArgumentError, UnavailableError, UnknownDeviceError, briefly
from gpudash.model.gpu import Device
from gpudash.model.result import R, Results, to_plain
from gpudash.model.trace import Captured, Gap, GpuActivity, HostSync, Kernel, PageableCopy, StreamActivity, Work
from gpudash.model.units import printable

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_PRINTED_ROWS, _MOST_GAPS = 8, 1000
_NOT_READY = "This trace is not ready: read it after its `with gpudash.profile()` block has ended."


def from_packed(packed: bytes, name: str) -> "Trace":
    return Trace(TraceAnalysis(TraceTables.unpack(packed), name))


def page_data_of(trace: "Trace") -> TracePageData:
    """A capture is read when it is first asked about, so that the end of a `with` block need not wait for that."""
    if trace._page_data is None and trace._captured:
        trace._page_data = TracePageData(read_capture(trace._captured))
    if trace._page_data is None:
        raise UnavailableError(trace._failure or _NOT_READY)
    return trace._page_data


class Trace:
    """A profiler's record of which kernels ran where, with what it says about why the GPU waited.

    Get one from `profile()`, `profile_steps()` or `load_trace()`. Times are in seconds from its start.
    """

    def __init__(self, analysis: TraceAnalysis | None = None, captured: Captured | None = None) -> None:
        self._page_data = TracePageData(analysis) if analysis else None
        self._captured = captured
        self._failure: str | None = None

    @property
    def _analysis(self) -> TraceAnalysis:
        return page_data_of(self).analysis

    @property
    def name(self) -> str:
        """The file's name, or what was captured and when."""
        return self._analysis.name

    @property
    def devices(self) -> list[int]:
        """The CUDA indices of the GPUs that did work."""
        return list(self._analysis.devices)

    @property
    def duration_seconds(self) -> float:
        """The time from its first event to the end of its last."""
        return self._analysis.tables.duration / PER_SECOND

    @property
    def warnings(self) -> list[str]:
        """Why it has no kernels, and what it lacks."""
        return self._analysis.warnings

    @property
    def verdict(self) -> str:
        """For each GPU, a sentence on whether it or the launching was the limit."""
        gpus = self.gpus()
        return "\n".join(f"cuda:{gpu.device}: " * (len(gpus) > 1) + gpu.verdict for gpu in gpus) or gpus.note or ""

    def _index(self, device: object) -> int | None:
        device = device.index if isinstance(device, Device) and device.index is not None else device
        names = {f"cuda:{index}": index for index in self.devices}
        name = (
            f"cuda:{device}" if isinstance(device, numbers.Integral) and not isinstance(device, bool) else str(device)
        )
        if device is not None and name not in names:
            raise UnknownDeviceError(f"This trace has no work on {name:.80}. It has: {', '.join(names) or 'no GPU'}.")
        return names.get(name)

    def _range(self, at: object) -> tuple[int, int]:
        match at:
            case None:
                return 0, self._analysis.tables.duration
            case [numbers.Real() as start, numbers.Real() as end] if -math.inf < float(start) <= float(end):
                if float(start) > self.duration_seconds or float(end) < 0:
                    raise InvalidArgumentError(
                        f"at={briefly(at)} is outside the trace, which lasts {self.duration_seconds} s."
                    )
                ends = (min(max(0.0, float(each)), self.duration_seconds) for each in (start, end))
                return round(next(ends) * PER_SECOND), round(next(ends) * PER_SECOND)
        raise InvalidArgumentError(
            f"at= takes a start and an end, in seconds from the trace's start, not {briefly(at)}."
        )

    def _listed(self, rows: Iterable[R], if_none: str | None = None) -> Results[R]:
        found = Results(rows)
        found.note = None if found else self._analysis.why_no_kernels or if_none
        return found

    def gpus(self, *, at: tuple[float, float] | None = None) -> Results[GpuActivity]:
        """Sums up each GPU.

        Args:
            at: A start and an end, in seconds. By default the figures are of the whole trace, and the verdict leaves
                out slow first steps.

        Returns:
            How busy each was, how much of its copying and communication overlapped with compute, and its limit.

        Raises:
            InvalidArgumentError: `at` is no range, or is outside the trace.
        """
        found = self._analysis.gpus if at is None else self._analysis.gpus_within(self._range(at))
        return self._listed(found, "No GPU worked then.")

    def streams(self, device: object = None) -> Results[StreamActivity]:
        """Sums up each stream.

        Args:
            device: A CUDA index. By default, all GPUs.

        Returns:
            Its counts of kernels, copies and memsets, and its busy time.

        Raises:
            UnknownDeviceError: The trace has no work on that GPU.
        """
        return self._listed(self._analysis.streams(self._index(device)))

    def kernels(self, device: object = None) -> Results[Kernel]:
        """Sums the runs of each kernel.

        Args:
            device: A CUDA index. By default, all GPUs.

        Returns:
            Each `Kernel`, with those that took longest in all first.

        Raises:
            UnknownDeviceError: The trace has no work on that GPU.
        """
        return self._listed(self._analysis.kernels(self._index(device)))

    def gaps(self, device: object = None, *, count: int = GAPS) -> Results[Gap]:
        """Finds the longest times in which a GPU was idle.

        Args:
            device: A CUDA index. By default, all GPUs.
            count: How many to list, up to 1,000.

        Returns:
            Each `Gap`, with what the host was doing.

        Raises:
            UnknownDeviceError: The trace has no work on that GPU.
            InvalidArgumentError: `count` is out of range.
        """
        if type(count) is not int or not 1 <= count <= _MOST_GAPS:
            raise InvalidArgumentError(f"count takes a whole number from 1 to {_MOST_GAPS:,}, not {briefly(count)}.")
        found = self._listed(self._analysis.gaps(self._index(device), count), "The GPU was never idle.")
        if (total := self._analysis.gap_count(self._index(device))) > len(found):
            found.note = f"These are the {len(found):,} longest of {total:,}."
        return found

    def syncs(self) -> Results[HostSync]:
        """Finds where the host waited for a GPU.

        Returns:
            A `HostSync` for each call and operator.
        """
        return self._listed(self._analysis.syncs(), "The trace has no wait of the host for a GPU.")

    def pageable_copies(self, device: object = None) -> Results[PageableCopy]:
        """Finds copies to or from host memory that is not pinned. The host cannot run ahead of those.

        Args:
            device: A CUDA index. By default, all GPUs.

        Returns:
            A `PageableCopy` for each operator and direction.

        Raises:
            UnknownDeviceError: The trace has no work on that GPU.
        """
        return self._listed(self._analysis.pageable_copies(self._index(device)), "No copy is marked as pageable.")

    def work(self, device: object = None, *, at: tuple[float, float] | None = None, search: str = "") -> Results[Work]:
        """Lists every kernel, copy and memset.

        Args:
            device: A CUDA index. By default, all GPUs.
            at: A start and an end, in seconds. By default, the whole trace.
            search: Part of its name or of its operator's.

        Returns:
            Each `Work`, in order.

        Raises:
            UnknownDeviceError: The trace has no work on that GPU.
            InvalidArgumentError: `at` is outside the trace.
        """
        return self._listed(
            self._analysis.work(self._index(device), *self._range(at), str(search or "")), "Nothing matches."
        )

    def plot_timeline(self, *, at: tuple[float, float] | None = None) -> "Figure":
        """Draws a lane for each stream and host thread. Dense stretches are merged, so pass `at` to see into one.

        Args:
            at: A start and an end, in seconds. By default, the whole trace.

        Returns:
            A plotly figure.

        Raises:
            InvalidArgumentError: `at` is outside the trace.
        """
        from gpudash.figures.trace import timeline  # noqa: PLC0415

        return timeline(page_data_of(self), *self._range(at))

    def to_html(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Writes its tables and its timeline as one page that works offline.

        Args:
            path: The file to write.
            overwrite: Whether to replace a file that exists.

        Raises:
            ExistingFileError: The file exists, and `overwrite` is false.
            FileAccessError: The file cannot be written.
        """
        from gpudash.widgets import offline  # noqa: PLC0415

        write_file(path, offline.trace_page(page_data_of(self)), overwrite=overwrite)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Writes a capture as the profiler's own file, which Perfetto opens.

        Args:
            path: The file to write. It is gzipped if its name ends in .gz.
            overwrite: Whether to replace a file that exists.

        Raises:
            UnavailableError: The trace was opened from a file.
            ExistingFileError: The file exists, and `overwrite` is false.
            FileAccessError: The file cannot be written.
        """
        if self._captured is None:
            page_data_of(self)
            raise UnavailableError("Only a trace from profile() keeps the profiler's file. to_html() saves any trace.")
        packed = self._captured.gzipped_json
        write_file(path, packed if checked_path(path).suffix == ".gz" else gzip.decompress(packed), overwrite=overwrite)

    def _sections(self) -> dict[str, Results[Any]]:
        lists = (self.streams, self.kernels, self.gaps, self.syncs, self.pageable_copies)
        return {ask.__name__: ask() for ask in lists}

    def to_dict(self) -> dict[str, Any]:
        """Gives all its tables but `work`, in the types that JSON has."""
        streams = {
            f"{each.device}:{each.stream}": each.to_dict() | {"busy_us": round(1e6 * each.busy_seconds, 3)}
            for each in self.streams()
        }
        about = {"name": self.name, "duration_seconds": self.duration_seconds, "warnings": self.warnings}
        return dict(to_plain(about | {"gpus": self.gpus()} | self._sections() | {"streams": streams}))

    def _printed(self) -> list[tuple[str, Any]]:
        """Headings, each with a result."""
        found: list[tuple[str, Any]] = [(gpu.verdict, gpu) for gpu in self._analysis.steady_gpus]
        for name, rows in self._sections().items() if found else ():
            more = f"… and more in .{name}()" if len(rows) > _PRINTED_ROWS else rows.note
            found.append((name.replace("_", " ").capitalize(), Results(rows[:_PRINTED_ROWS], more)))
        return found

    def __repr__(self) -> str:
        if not (self._page_data or self._captured):
            return self._failure or "<gpudash trace, still being captured>"
        title = f"{printable(self.name)}, {self.duration_seconds:.3f} s long"
        sections = (f"{printable(heading)}\n{result!r}" for heading, result in self._printed())
        return "\n\n".join([title, *self.warnings, *sections])

    def _repr_html_(self) -> str:
        if not (self._page_data or self._captured):
            return html.escape(repr(self))
        notes = (f"<p>{html.escape(text)}</p>" for text in [self.name, *self.warnings])
        return "".join(
            [*notes, *(f"<h4>{html.escape(title)}</h4>{result._repr_html_()}" for title, result in self._printed())]
        )
