"""Keeps the traces that a dashboard's pages look at, and cuts the windows that they zoom into."""

import threading
from typing import TYPE_CHECKING, Any, NamedTuple

from gpudash.commands.source import Source, SourceWrapper
from gpudash.commands.table import Command, GetTrace, GetTracePage, GetTraceWindow, SaveTrace
from gpudash.model.errors import InvalidArgumentError, UnavailableError
from gpudash.model.trace import Captured

if TYPE_CHECKING:
    from gpudash.analysis.trace.page_data import TracePageData

_TRACES_KEPT = 3


class ViewedTrace(NamedTuple):
    """A trace that a page shows, with the profiler's own file if it is a capture."""

    page_data: "TracePageData"
    captured: Captured | None


class TraceViewer(SourceWrapper):
    """Wraps a source so that its traces reach a page as page data, and can be zoomed into or saved."""

    def __init__(self, inner: Source, opened: ViewedTrace | None = None) -> None:
        super().__init__(inner)
        self._lock = threading.Lock()
        self._kept: dict[str | None, ViewedTrace] = {None: opened} if opened else {}

    def run(self, command: Command[Any]) -> Any:
        match command:
            case GetTracePage():
                return self._viewed(command.trace_id).page_data.pack(whole=False)
            case GetTraceWindow(range=(start, end)):
                if not 0 <= start < end < 2**62:
                    raise InvalidArgumentError(f"A trace has no window from {start} to {end}.")
                return self._viewed(command.trace_id).page_data.pack_window(start, end)
            case SaveTrace():
                return self._file(self._viewed(command.trace_id), command.format)
        return self.inner.run(command)

    def _viewed(self, trace_id: str | None) -> ViewedTrace:
        from gpudash.analysis.trace.page_data import TracePageData  # noqa: PLC0415 - watching alone needs no numpy
        from gpudash.files.captures import read_capture  # noqa: PLC0415

        with self._lock:
            if trace_id not in self._kept:
                packed = self.inner.run(GetTrace())
                captured = Captured.unpack(packed) if packed else None
                if captured is None or captured.trace_id != trace_id:
                    raise UnavailableError("A newer capture has replaced this one.")
                self._kept[trace_id] = ViewedTrace(TracePageData(read_capture(captured)), captured)
                if len(self._kept) > _TRACES_KEPT:
                    del self._kept[next(iter(self._kept))]
            return self._kept[trace_id]

    @staticmethod
    def _file(viewed: ViewedTrace, kind: str) -> bytes:
        from gpudash.widgets import offline  # noqa: PLC0415

        if kind == "html":
            return offline.trace_page(viewed.page_data)
        if viewed.captured is None:
            raise UnavailableError("This trace was opened from a file, which you have already.")
        return viewed.captured.gzipped_json

    def close(self) -> None:
        self._kept.clear()
        self.inner.close()
