"""The recording format: gzipped JSON lines, flushed record by record. See docs/recording-format.md."""

import base64
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from gpudash.histories import records
from gpudash.histories.records import FrameRecord
from gpudash.model.errors import FileFormatError, briefly, file_error
from gpudash.model.result import to_json
from gpudash.model.updates import Update

FORMAT = "gpudash-recording"
VERSION = 1

_GZIP = zlib.MAX_WBITS | 16
_READ_BYTES = 1 << 14
_MAX_MEMBER_BYTES = 256 << 20  # a minute of eight GPUs unpacks to about 2 MiB
_MAX_UNPACKED_BYTES = 16 << 30  # and a day of one GPU to about 200 MiB
_DAMAGE = (zlib.error, *records.MALFORMED)
NOT_CLOSED = "it was not closed: the process was killed or is still recording"


class RecordCompressor:
    """Turns records into bytes to append. Each piece can be read back without any that follow it."""

    def __init__(self) -> None:
        self._member = zlib.compressobj(wbits=_GZIP)

    def _record(self, record: Mapping[str, Any]) -> bytes:
        return self._member.compress(to_json(record) + b"\n") + self._member.flush(zlib.Z_SYNC_FLUSH)

    def _end_member(self) -> bytes:
        finished, self._member = self._member, zlib.compressobj(wbits=_GZIP)
        return finished.flush()

    def header(self, about: Mapping[str, object]) -> bytes:
        return self._record({"format": FORMAT, "version": VERSION, **about})

    def summary(self, update: Update) -> bytes:
        """Starts a member. `update` is since the last summary."""
        record = {"kind": "summary", "time": update.now, "buckets": update.buckets, "marks": update.marks}
        return self._end_member() + self._record(record)

    def frame(self, update: Update, parts: Mapping[str, Any]) -> bytes:
        record = {"kind": "frame", "time": update.now, "samples": update.samples, "marks": update.marks, "parts": parts}
        return self._record(record)

    def oom_snapshot(self, time: float, gzipped: bytes) -> bytes:
        """Encodes an OOM's snapshot in a gzip member of its own.

        A reader can then set it aside without parsing frames.
        """
        record = {"kind": "oom_snapshot", "time": time, "pickle": base64.b64encode(gzipped).decode()}
        return self._end_member() + self._record(record) + self._end_member()

    def end(self, time: float) -> bytes:
        return self._record({"kind": "end", "time": time}) + self._end_member()


def _lines(text: bytes) -> list[bytes]:
    return text.split(b"\n")[:-1]  # what follows the last newline is a record cut short


@dataclass(frozen=True)
class Chapter:
    """One stretch of a recording.

    A summary of what came before, and about a minute of frames, which stay packed until they are wanted.
    """

    summary: FrameRecord | None
    members: list[bytes]

    def read(self) -> tuple[list[FrameRecord], str | None]:
        """Gives the frames, and why the recording would stop short if it ended here: `NOT_CLOSED`, or damage."""
        frames, flaw = [], NOT_CLOSED
        try:
            for member in self.members:
                for record in map(records.parse, _lines(zlib.decompressobj(_GZIP).decompress(member))):
                    if record.get("kind") == "frame":  # other kinds are left for later versions to add
                        frames.append(records.frame_of(record))
                    elif record.get("kind") == "end":
                        return frames, None
        except _DAMAGE as error:
            flaw = _damaged(error)
        return frames, flaw


def _damaged(error: Exception) -> str:
    return f"the rest of the file is damaged ({error})"


@dataclass(frozen=True)
class Recording:
    """A recording that has been opened: its header, and its chapters still packed."""

    name: str
    header: dict[str, Any]
    chapters: list[Chapter]
    start: float
    end: float
    flaw: str | None
    """Why the recording stops where it does, unless it was closed properly."""
    oom_members: dict[float, bytes]
    """By the OOM's time."""

    def oom_snapshot(self, time: object) -> bytes | None:
        """Gives the snapshot of the OOM at that time as a gzipped pickle, which is no more to be trusted than any
        other.
        """
        member = self.oom_members.get(time) if isinstance(time, float | int) else None
        try:
            return member and base64.b64decode(records.parse(zlib.decompressobj(_GZIP).decompress(member))["pickle"])
        except (KeyError, *_DAMAGE) as error:
            raise FileFormatError(f"The OOM's snapshot in {self.name} is damaged ({error}).") from None


class _TooLargeError(Exception):
    """A file unpacks to more than any recording does."""


def _members(file: BinaryIO) -> Iterator[tuple[bytes, bytes | None]]:
    """Each member, packed, with its first line. The last is given as far as it was written."""
    total = 0
    member, packed, text = zlib.decompressobj(_GZIP), bytearray(), bytearray()
    while piece := member.unused_data or file.read(_READ_BYTES):
        if member.eof:
            member, packed, text, total = zlib.decompressobj(_GZIP), bytearray(), bytearray(), total + len(text)
        text += member.decompress(piece)
        packed += piece[: len(piece) - len(member.unused_data)]
        if len(text) > _MAX_MEMBER_BYTES or total + len(text) > _MAX_UNPACKED_BYTES:
            raise _TooLargeError
        if member.eof:
            yield bytes(packed), _first_line(text)
    if not member.eof:
        yield bytes(packed), _first_line(text)


def _first_line(text: bytearray) -> bytes | None:
    return bytes(text[:end]) if (end := text.find(b"\n")) >= 0 else None


def _opening(members: Iterator[tuple[bytes, bytes | None]], path: Path) -> tuple[dict[str, Any], Chapter]:
    try:
        packed, line = next(members, (b"", None))
        header = records.parse(line or b"{}")
    except _DAMAGE:
        header = {}
    if header.get("format") != FORMAT:
        raise FileFormatError(f"{path} is not a gpudash recording: it does not start with a recording's header.")
    if (version := header.get("version")) != VERSION:
        raise FileFormatError(
            f"{path} has format version {briefly(version)}, and this gpudash reads {VERSION}. Upgrade gpudash."
        )
    return header, Chapter(None, [packed])


def _read(file: BinaryIO, path: Path) -> Recording:
    members, damage = _members(file), None
    header, opening = _opening(members, path)
    chapters, oom_members = [opening], {}
    try:
        for packed, line in members:
            first = records.parse(line) if line else {}
            if first.get("kind") == "oom_snapshot":
                oom_members[records.frame_of(first).time] = packed
                continue
            if first.get("kind") == "summary":
                chapters.append(Chapter(records.frame_of(first), []))
            chapters[-1].members.append(packed)
    except _DAMAGE as error:
        damage = _damaged(error)
    last_frames, flaw = chapters[-1].read()
    flaw = damage or flaw
    while not last_frames and len(chapters) > 1:
        chapters.pop()
        last_frames, _ = chapters[-1].read()
    if not last_frames:
        raise FileFormatError(f"{path} has no samples: {flaw or 'none were recorded'}.")
    start = next(frames[0].time for chapter in chapters if (frames := chapter.read()[0]))
    return Recording(
        path.name, header, chapters, min(start, last_frames[-1].time), last_frames[-1].time, flaw, oom_members
    )


def is_recording(path: Path) -> bool:
    """Gives whether a file starts as a recording does.

    Whatever keeps it from being read is left for its reader to report.
    """
    try:
        if not path.is_file():  # looking would use up a pipe's first bytes
            return False
        with path.open("rb") as file:
            head = zlib.decompressobj(_GZIP).decompress(file.read(_READ_BYTES), _READ_BYTES)
    except (OSError, zlib.error):
        return False
    return head.startswith(b"{") and f'"{FORMAT}"'.encode() in head.partition(b"\n")[0]


def read(path: Path) -> Recording:
    """Reads a recording up to its last whole record."""
    try:
        with path.open("rb") as file:
            return _read(file, path)
    except _TooLargeError:
        raise FileFormatError(f"{path} unpacks to far more than any recording does.") from None
    except OSError as error:
        raise file_error("read", path, error) from None
