"""Appends what the sampler sees to a file, once a second."""

import contextlib
import errno
import gzip
import logging
import os
import threading
import time
import weakref
from pathlib import Path
from typing import Any

from gpudash.backend import identity
from gpudash.backend.python.descriptors import Descriptor, duplicate_high
from gpudash.files.writing import replacing
from gpudash.histories.store import HistoryStore
from gpudash.model import clock, threads
from gpudash.model.errors import ExistingFileError, file_error
from gpudash.model.updates import Cursor, Notice
from gpudash.model.version import __version__
from gpudash.recording import file_locks
from gpudash.recording.writing import RecordCompressor
from gpudash.sampling import lifecycle, ooms

_FRAME_SECONDS = 1.0
_FRAMES_PER_CHAPTER = 60
_MOST_SNAPSHOT_BYTES = 128 << 20  # as base64, under what a reader takes in one member
_STOP_SECONDS = 5.0  # a hung mount must not keep a finished job on its GPUs


class RecordingEncoder:
    """Turns what a history gains into the next bytes of a recording."""

    def __init__(self) -> None:
        self.compressor = RecordCompressor()
        self._cursor: Cursor | None = None
        self._summary_cursor: Cursor | None = None
        self._parts: dict[str, Any] = {}
        self._frame_count = 0

    def next_bytes(self, history: HistoryStore) -> bytes:
        starts_chapter, summary = self._frame_count % _FRAMES_PER_CHAPTER == 0, b""
        if starts_chapter:
            since = history.update_since(self._summary_cursor)
            self._summary_cursor, summary = since.cursor, self.compressor.summary(since)
        update = history.update_since(self._cursor)
        self._cursor = update.cursor
        self._parts |= update.parts
        self._frame_count += 1
        # Each chapter starts with every part, so that it can be read without those before it.
        return summary + self.compressor.frame(update, self._parts if starts_chapter else update.parts)


class _File:
    """A recording's file, unbuffered, so that a forked child has nothing of ours to flush."""

    def __init__(self, path: Path, header: bytes, *, is_new: bool) -> None:
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_EXCL * is_new | getattr(os, "O_BINARY", 0)
        self._opened = Descriptor(os.open(path, flags, 0o666))
        # Writes go through a duplicate, since a low number could be closed and reused between a check and a write.
        self._duplicate = self._opened
        try:
            self._duplicate = Descriptor(duplicate_high(self._opened.number))
            file_locks.claim(self._opened.number)
            self.write(header)
        except BaseException:
            self.close()
            raise

    def is_at(self, path: Path) -> bool:
        with contextlib.suppress(OSError):
            return os.path.samestat(os.fstat(self._duplicate.number), path.stat())
        return False

    def write(self, data: bytes) -> None:
        while data:
            if not (self._opened.is_ours and self._duplicate.is_ours):
                raise OSError(errno.EBADF, "the program closed the file")
            data = data[os.write(self._duplicate.number, data) :]

    def close(self) -> None:
        self._duplicate.close()
        self._opened.close()


def _open(path: Path, header: bytes, *, overwrite: bool) -> _File:
    if not overwrite:  # exclusively, since several ranks may try one name
        try:
            return _File(path, header, is_new=True)
        except OSError as error:
            raise file_error("write", path, error) from None
    for earlier in list(_recorders):  # as when a cell is run again
        if earlier._thread.is_alive() and earlier._file.is_at(path):
            earlier._finish()
    if file_locks.is_claimed(path):
        raise ExistingFileError(f"{path} is being recorded to by another process. Choose another name.")
    with replacing(path, overwrite=True) as draft:
        if draft is path:  # a pipe, which must be opened only once
            return _File(path, header, is_new=False)
        draft.write_bytes(header)
    return _File(path, b"", is_new=False)


_recorders: "weakref.WeakSet[Recorder]" = weakref.WeakSet()


class Recorder(lifecycle.Stoppable):
    """A recording in progress. It ends with `stop()`, a `with` block, `gpudash.stop()` or the process.

    Attributes:
        path: The file.
        error: Why the recording stopped by itself, such as a full disk, or `None`.
    """

    def __init__(self, path: Path, *, overwrite: bool) -> None:
        self.path = path
        self.error: str | None = None
        self._encoder = RecordingEncoder()
        about = {"gpudash": __version__, "pid": os.getpid(), "rank": identity.rank(), "script": identity.script()}
        about["start_time"] = running.history.clock() if (running := lifecycle.current()) else time.time()
        self._file = _open(path, self._encoder.compressor.header(about), overwrite=overwrite)
        self._last_oom_time, self._snapshot_gap, self._next_snapshot = 0.0, 5.0, 0.0
        self._stopping = threading.Event()
        self._thread = threads.Thread("gpudash-recorder", self._loop)
        self._sampler = lifecycle.hold(self, on_stop=self._finish)
        self._history = self._sampler.history
        self._thread.start()
        for ended in [each for each in _recorders if each._stopping.is_set()]:  # only now, so that the sampler runs on
            lifecycle.release(ended)
        _recorders.add(self)

    def stop(self) -> None:
        """Takes a last sample, writes it and closes the file."""
        if self._thread.is_alive():
            self._sampler.sample_now()
        self._finish()
        lifecycle.release(self)

    def __repr__(self) -> str:
        state = self.error or ("recording" if self._thread.is_alive() else "stopped")
        return f"<Recorder {self.path}: {state}>"

    def _finish(self) -> None:
        self._stopping.set()
        self._thread.join(_STOP_SECONDS)

    def _write_oom_snapshot(self, compressor: RecordCompressor) -> None:
        """Writes the latest OOM's snapshot.

        That is done ever more seldom, so that a job that catches OOMs all day writes a dozen; the last is written at
        the end.
        """
        if (kept := ooms.last.snapshot) is None or kept.time == self._last_oom_time:
            return
        from gpudash.analysis.snapshot.unparse import to_pickle  # noqa: PLC0415 - watching alone needs no numpy

        gzipped = gzip.compress(to_pickle(kept.tables), compresslevel=1)
        if len(gzipped) <= _MOST_SNAPSHOT_BYTES:
            self._file.write(compressor.oom_snapshot(kept.time, gzipped))
        self._last_oom_time, self._snapshot_gap = kept.time, 2 * self._snapshot_gap
        self._next_snapshot = clock.now() + self._snapshot_gap

    def _loop(self) -> None:
        encoder = self._encoder
        try:
            with contextlib.closing(self._file):
                self._file.write(encoder.next_bytes(self._history))
                while not self._stopping.wait(_FRAME_SECONDS):
                    threads.stay_unnoticed()
                    self._file.write(encoder.next_bytes(self._history))
                    if clock.now() >= self._next_snapshot:
                        self._write_oom_snapshot(encoder.compressor)
                self._file.write(encoder.next_bytes(self._history))
                self._write_oom_snapshot(encoder.compressor)
                self._file.write(encoder.compressor.end(self._history.clock()))
        except OSError as error:
            self.error = f"Recording to {self.path} stopped: {error.strerror}."
            self._history.put("recorder_notice", Notice(level="warning", text=self.error))
            logging.getLogger("gpudash").warning("gpudash: %s", self.error)  # a script may have no page to show it
