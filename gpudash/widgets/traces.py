"""Keeps the traces that a dashboard's pages look at, and cuts the windows that they zoom into."""

import threading
from typing import TYPE_CHECKING, NamedTuple

from gpudash.model.errors import InvalidArgumentError, UnavailableError
from gpudash.model.feed import Command, Cursor, Source, Update
from gpudash.model.trace import Captured

if TYPE_CHECKING:
    from gpudash.analysis.trace.scene import TraceScene

_TRACES_KEPT = 3


class Viewed(NamedTuple):
    scene: "TraceScene"
    captured: Captured | None


class TraceViewer:
    """Adds `trace_scene`, `trace_window` and `save_trace` to a source. Each names a trace; an opened one has no id."""

    def __init__(self, source: Source, opened: Viewed | None = None) -> None:
        self._source = source
        self._lock = threading.Lock()
        self._kept: dict[str | None, Viewed] = {None: opened} if opened else {}

    def update_since(self, cursor: Cursor | None) -> Update:
        return self._source.update_since(cursor)

    def run(self, command: Command) -> bytes | None:
        match command:
            case {"do": "trace_scene", "trace_id": str() | None as trace_id}:
                return self._viewed(trace_id).scene.pack(whole=False)
            case {"do": "trace_window", "trace_id": str() | None as trace_id, "range": [int(start), int(end)]} if (
                0 <= start < end < 2**62
            ):
                return self._viewed(trace_id).scene.pack_window(start, end)
            case {"do": "save_trace", "trace_id": str() | None as trace_id, "format": "html" | "json.gz" as kind}:
                return self._file(self._viewed(trace_id), kind)
            case {"do": "trace_scene" | "trace_window" | "save_trace" as name}:
                raise InvalidArgumentError(f"That is not a well-formed {name} command.")
        return self._source.run(command)

    def _viewed(self, trace_id: str | None) -> Viewed:
        from gpudash.analysis.trace.scene import TraceScene  # noqa: PLC0415 - watching alone needs no numpy
        from gpudash.files.captures import read_capture  # noqa: PLC0415

        with self._lock:
            if trace_id not in self._kept:
                packed = self._source.run({"do": "trace"})
                captured = Captured.unpack(packed) if packed else None
                if captured is None or captured.trace_id != trace_id:
                    raise UnavailableError("A newer capture has replaced this one.")
                self._kept[trace_id] = Viewed(TraceScene(read_capture(captured)), captured)
                if len(self._kept) > _TRACES_KEPT:
                    del self._kept[next(iter(self._kept))]
            return self._kept[trace_id]

    @staticmethod
    def _file(viewed: Viewed, kind: str) -> bytes:
        from gpudash.widgets import offline  # noqa: PLC0415

        if kind == "html":
            return offline.trace_page(viewed.scene)
        if viewed.captured is None:
            raise UnavailableError("This trace was opened from a file, which you have already.")
        return viewed.captured.gzipped_json

    def close(self) -> None:
        self._kept.clear()
        self._source.close()
