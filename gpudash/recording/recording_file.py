"""Opens a recording of any length, and reads from its file only the stretch that is wanted."""

import base64
import bisect
import functools
import re
import weakref
import zlib
from array import array
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from gpudash.files import formats
from gpudash.files.inputs import InputFile
from gpudash.histories import records
from gpudash.histories.records import FrameRecord
from gpudash.model.errors import FileFormatError, briefly, file_error
from gpudash.model.updates import TIERS, Mark
from gpudash.recording.members import Members, TooLargeError
from gpudash.recording.writing import FORMAT, VERSION

NOT_CLOSED = "it was not closed: the process was killed or is still recording"
_DAMAGE = (zlib.error, *records.MALFORMED)
_OOM_SNAPSHOT = re.compile(rb'\{"kind": ?"oom_snapshot", ?"time": ?(\d+(?:\.\d+)?),')
_SUMMARIES_CACHED = TIERS[-1].kept_seconds // 60 + 200  # a day of them, so that the scrubber moves quickly


class _Outline(msgspec.Struct):
    """The fields of a record that can be read without parsing its series."""

    kind: Any = None
    time: float = 0.0
    marks: list[Any] = msgspec.field(default_factory=list)


def _damaged(error: Exception) -> str:
    return f"part of the file is damaged ({error})"


class Recording:
    """A recording that has been opened. It has chapters, each a summary of what came before and a minute of frames.

    Attributes:
        flaw: Why the recording stops where it does, unless it was closed properly.
        oom_members: The member that has each OOM's snapshot, by the OOM's time.
    """

    def __init__(self, opened: InputFile) -> None:
        self.name = opened.path.name
        self._path, self._members = opened.path, Members(opened)
        self.header = self._header()
        self.oom_members: dict[float, int] = {}
        # By chapter. The first is the header's, and has no summary.
        self._first_members, self._times, self._has_marks = array("q", [0]), array("d", [0.0]), bytearray(1)
        for number in range(1, len(self._members)):
            self._index(number)
        self._first_members.append(len(self._members))
        # Through a proxy, since a cycle would keep the file open until the garbage collector ran.
        self.summary = functools.lru_cache(_SUMMARIES_CACHED)(
            functools.partial(Recording._summary, weakref.proxy(self))
        )
        last_frames, self.flaw = self.frames(self.chapter_count - 1)
        while not last_frames and self.chapter_count > 1:
            self._times.pop()
            last_frames, _ = self.frames(self.chapter_count - 1)
        if not last_frames:
            raise FileFormatError(f"{self._path} has no samples: {self.flaw or 'none were recorded'}.")
        self.end = last_frames[-1].time
        first_frames = next(filter(None, (self.frames(chapter)[0] for chapter in range(self.chapter_count))))
        self.start = min(first_frames[0].time, self.end)

    def _header(self) -> dict[str, Any]:
        try:
            header = records.parse(self._members.first_line(0) or b"{}")
        except _DAMAGE:
            header = {}
        if header.get("format") != FORMAT:
            raise FileFormatError(f"{self._path} is not a gpudash recording: its header is damaged.")
        if (version := header.get("version")) != VERSION:
            raise FileFormatError(
                f"{self._path} has format version {briefly(version)}, and this gpudash reads {VERSION}. "
                "Upgrade gpudash."
            )
        return header

    def _index(self, number: int) -> None:
        try:
            if oom := _OOM_SNAPSHOT.match(next(self._members.pieces(number), b"")):
                self.oom_members[float(oom[1])] = number
                return
            outline = msgspec.json.decode(self._members.first_line(number), type=_Outline)
        except (msgspec.DecodeError, *_DAMAGE):
            return  # it joins the chapter before, and reading that reports it
        if outline.kind == "summary":
            self._first_members.append(number)
            self._times.append(max(outline.time, self._times[-1]))
            self._has_marks.append(bool(outline.marks))

    @property
    def chapter_count(self) -> int:
        return len(self._times)

    def chapter_at(self, moment: float) -> int:
        return max(0, bisect.bisect_right(self._times, moment) - 1)

    def time_of(self, chapter: int) -> float:
        return self._times[chapter]

    def _members_of(self, chapter: int) -> list[int]:
        return sorted({*range(*self._first_members[chapter : chapter + 2])}.difference(self.oom_members.values()))

    def _pieces(self, number: int) -> Iterator[bytes]:
        try:
            yield from self._members.pieces(number)
        except TooLargeError:
            raise _too_large(self._path) from None
        except OSError as error:
            raise file_error("read", self._path, error) from None

    def _lines(self, number: int) -> Iterator[bytes]:
        """Gives a member's whole lines once its checksum has been checked. What follows the last is cut short."""
        text = bytearray()
        try:
            for piece in self._pieces(number):
                text += piece
        except zlib.error as error:
            if "header check" in str(error):  # the member itself was whole, and garbage follows it
                yield from bytes(text).split(b"\n")[:-1]
            raise
        yield from bytes(text).split(b"\n")[:-1]

    def frames(self, chapter: int) -> tuple[list[FrameRecord], str | None]:
        """Gives a chapter's frames, and the recording's flaw if it ended there: `NOT_CLOSED`, or damage."""
        frames, flaw = [], NOT_CLOSED
        try:
            for number in self._members_of(chapter):
                for record in map(records.parse, self._lines(number)):
                    if record.get("kind") == "frame":  # other kinds are left for later versions to add
                        frames.append(records.frame_of(record))
                    elif record.get("kind") == "end":
                        return frames, None
        except _DAMAGE as error:
            flaw = _damaged(error)
        return frames, flaw

    def _summary(self, chapter: int, widths: frozenset[int]) -> FrameRecord | str:
        """Gives a chapter's summary with only the buckets of those widths, or what is damaged in it."""
        try:
            first, *_ = self._lines(self._first_members[chapter])
            whole = records.frame_of(records.parse(first))
            for number in self._members_of(chapter)[1:]:  # one of them may be a summary that was too damaged to index
                sum(1 for _ in self._lines(number))
        except _DAMAGE as error:
            return _damaged(error)
        kept = {name: {width: tiers[width] for width in tiers.keys() & widths} for name, tiers in whole.buckets.items()}
        return replace(whole, buckets=kept)

    def marks(self, chapter: int) -> list[Mark]:
        """Gives the marks in a chapter's summary, which takes far less time than reading all of it."""
        if not self._has_marks[chapter]:
            return []
        try:
            outline = msgspec.json.decode(self._members.first_line(self._first_members[chapter]), type=_Outline)
            return records.frame_of({"time": outline.time, "marks": outline.marks}).marks
        except (msgspec.DecodeError, OSError, *_DAMAGE):
            return []

    def oom_snapshot(self, time: float | None) -> bytes | None:
        """Gives the snapshot of the OOM at that time, as a gzipped pickle. It must be read with the usual limits."""
        if time is None or time not in self.oom_members:
            return None
        try:
            [line] = self._lines(self.oom_members[time])
            return base64.b64decode(records.parse(line)["pickle"])
        except (KeyError, *_DAMAGE) as error:
            raise FileFormatError(f"The OOM's snapshot in {self.name} is damaged ({error}).") from None


def _too_large(path: Path) -> FileFormatError:
    return FileFormatError(f"{path} unpacks to far more than any recording does.")


def is_recording(opened: InputFile) -> bool:
    """Gives whether a file starts as a recording does."""
    first_line = opened.head.decode(opened.encoding, "ignore").partition("\n")[0]
    return first_line.startswith("{") and f'"{FORMAT}"' in first_line


def read(file: Path | InputFile) -> Recording:
    """Opens a recording, which ends at its last whole record."""
    opened = file if isinstance(file, InputFile) else InputFile(file)
    if not is_recording(opened):
        what = formats.foreign(opened.head)
        cause = f"it is {what}" if what else "it does not start with a recording's header"
        raise FileFormatError(f"{opened.path} is not a gpudash recording: {cause}.")
    try:
        return Recording(opened)
    except TooLargeError:
        raise _too_large(opened.path) from None
    except OSError as error:
        raise file_error("read", opened.path, error) from None
