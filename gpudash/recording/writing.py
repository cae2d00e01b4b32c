"""Turns a recording's records into gzipped JSON lines, flushed one by one. See docs/recording-format.md."""

import base64
import zlib
from collections.abc import Mapping
from typing import Any

from gpudash.model.result import to_json
from gpudash.model.updates import Update

FORMAT = "gpudash-recording"
VERSION = 1
GZIP = zlib.MAX_WBITS | 16


class RecordCompressor:
    """Turns records into bytes to append. Each piece can be read back without any that follow it."""

    def __init__(self) -> None:
        self._member = zlib.compressobj(wbits=GZIP)

    def _record(self, record: Mapping[str, Any]) -> bytes:
        return self._member.compress(to_json(record) + b"\n") + self._member.flush(zlib.Z_SYNC_FLUSH)

    def _end_member(self) -> bytes:
        finished, self._member = self._member, zlib.compressobj(wbits=GZIP)
        return finished.flush()

    def header(self, about: Mapping[str, object]) -> bytes:
        return self._record({"format": FORMAT, "version": VERSION, **about})

    def summary(self, update: Update) -> bytes:
        """Starts a member. `update` is since the last summary."""
        record = {"kind": "summary", "time": update.now, "buckets": update.buckets, "marks": update.marks}
        return self._end_member() + self._record(record)

    def frame(self, update: Update, parts: Mapping[str, Any]) -> bytes:
        record = {"kind": "frame", "time": update.now, "samples": update.samples, "marks": update.marks, "parts": parts}
        return self._record(record | ({"steps": update.steps} if update.steps else {}))

    def oom_snapshot(self, time: float, gzipped: bytes) -> bytes:
        """Encodes an OOM's snapshot in a gzip member of its own.

        A reader can then set it aside without parsing frames.
        """
        record = {"kind": "oom_snapshot", "time": time, "pickle": base64.b64encode(gzipped).decode()}
        return self._end_member() + self._record(record) + self._end_member()

    def end(self, time: float) -> bytes:
        return self._record({"kind": "end", "time": time}) + self._end_member()
