"""Appends what the sampler sees to a file, once a second."""

import gzip
import logging
import os
import threading
from pathlib import Path
from typing import Any

from gpudash.backend import identity
from gpudash.backend.worker import wait_for_end
from gpudash.live import lifecycle, locks
from gpudash.live.history import History
from gpudash.live.recording import Encoder
from gpudash.model import clock
from gpudash.model.errors import file_error
from gpudash.model.feed import Cursor, Notice
from gpudash.model.version import __version__

_FRAME_SECONDS = 1.0
_FRAMES_PER_CHAPTER = 60
_MOST_SNAPSHOT_BYTES = 128 << 20  # as base64, under what a reader takes in one member
_STOP_SECONDS = 5.0  # a hung mount must not keep a finished job on its GPUs


class Scribe:
    """Turns what a history gains into the next bytes of a recording."""

    def __init__(self) -> None:
        self.encoder = Encoder()
        self._cursor: Cursor | None = None
        self._summary_cursor: Cursor | None = None
        self._parts: dict[str, Any] = {}
        self._frame_count = 0

    def next_bytes(self, history: History) -> bytes:
        starts_chapter, summary = self._frame_count % _FRAMES_PER_CHAPTER == 0, b""
        if starts_chapter:
            since = history.update_since(self._summary_cursor)
            self._summary_cursor, summary = since.cursor, self.encoder.summary(since)
        update = history.update_since(self._cursor)
        self._cursor = update.cursor
        self._parts |= update.parts
        self._frame_count += 1
        # Each chapter starts with every part, so that it can be read without those before it.
        return summary + self.encoder.frame(update, self._parts if starts_chapter else update.parts)


class Recorder(lifecycle.Stoppable):
    """A recording in progress. It ends with `stop()`, a `with` block, `gpudash.stop()` or the process."""

    def __init__(self, path: Path, *, overwrite: bool) -> None:
        self.path = path
        self.error: str | None = None
        """Why the recording stopped by itself, such as a full disk."""
        try:
            # Unbuffered, so that a forked child has nothing of ours to flush.
            self._file = path.open("wb" if overwrite else "xb", buffering=0)
        except OSError as error:
            raise file_error("write", path, error) from None
        locks.claim(self._file)
        self._last_oom_time, self._snapshot_gap, self._next_snapshot = 0.0, 5.0, 0.0
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._loop, name="gpudash-recorder", daemon=True)
        self._sampler = lifecycle.hold(self, on_stop=self._finish)
        self._history = self._sampler.history
        self._thread.start()

    def stop(self) -> None:
        if self._thread.is_alive():
            self._sampler.look_now()
        self._finish()
        lifecycle.release(self)

    def __repr__(self) -> str:
        state = self.error or ("recording" if self._thread.is_alive() else "stopped")
        return f"<Recorder {self.path}: {state}>"

    def _finish(self) -> None:
        self._stopping.set()
        wait_for_end(self._thread, _STOP_SECONDS)

    def _write(self, data: bytes) -> None:
        while data:
            data = data[self._file.write(data) :]

    def _write_oom_snapshot(self, encoder: Encoder) -> None:
        """Ever more seldom, so that a job that catches OOMs all day writes a dozen. The last is written at the end."""
        if (kept := self._sampler.ooms.kept) is None or kept.time == self._last_oom_time:
            return
        from gpudash.analysis.snapshot.unparse import to_pickle  # noqa: PLC0415 - watching alone needs no numpy

        gzipped = gzip.compress(to_pickle(kept.tables), compresslevel=1)
        if len(gzipped) <= _MOST_SNAPSHOT_BYTES:
            self._write(encoder.oom_snapshot(kept.time, gzipped))
        self._last_oom_time, self._snapshot_gap = kept.time, 2 * self._snapshot_gap
        self._next_snapshot = clock.now() + self._snapshot_gap

    def _loop(self) -> None:
        scribe = Scribe()
        about = {"gpudash": __version__, "pid": os.getpid(), "rank": identity.rank(), "script": identity.script()}
        try:
            with self._file:
                self._write(scribe.encoder.header(about) + scribe.next_bytes(self._history))
                while not self._stopping.wait(_FRAME_SECONDS):
                    self._write(scribe.next_bytes(self._history))
                    if clock.now() >= self._next_snapshot:
                        self._write_oom_snapshot(scribe.encoder)
                self._write(scribe.next_bytes(self._history))
                self._write_oom_snapshot(scribe.encoder)
                self._write(scribe.encoder.end(self._history.clock()))
        except OSError as error:
            self.error = f"Recording to {self.path} stopped: {error.strerror}."
            self._history.put("recorder_notice", Notice(level="warning", text=self.error))
            logging.getLogger("gpudash").warning("gpudash: %s", self.error)  # a script may have no page to show it
