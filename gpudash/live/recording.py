"""The recording format: gzipped JSON lines, flushed record by record. See docs/recording-format.md."""

import json
import math
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpudash.model.errors import FileAccessError, FileFormatError, MissingFileError
from gpudash.model.feed import Mark, Update
from gpudash.model.result import to_json

FORMAT = "gpudash-recording"
VERSION = 1

_GZIP = zlib.MAX_WBITS | 16
_READ_BYTES = 1 << 16
_MAX_MEMBER_BYTES = 256 << 20  # a minute of eight GPUs unpacks to about 2 MiB
_MAX_UNPACKED_BYTES = 8 << 30  # and a day of one GPU to about 300 MiB
_LATEST_TIME = 1e11


class Encoder:
    """Turns records into bytes to append. Each piece can be read back without any that follow it."""

    def __init__(self) -> None:
        self._member = zlib.compressobj(wbits=_GZIP)

    def _record(self, record: Mapping[str, Any]) -> bytes:
        return self._member.compress(to_json(record) + b"\n") + self._member.flush(zlib.Z_SYNC_FLUSH)

    def header(self, about: Mapping[str, str]) -> bytes:
        return self._record({"format": FORMAT, "version": VERSION, **about}) + self.end_member()

    def frame(self, update: Update, parts: Mapping[str, Any]) -> bytes:
        record = {"kind": "frame", "time": update.now, "samples": update.samples, "marks": update.marks, "parts": parts}
        return self._record(record)

    def end(self, time: float) -> bytes:
        return self._record({"kind": "end", "time": time}) + self.end_member()

    def end_member(self) -> bytes:
        """Writes the checksum of all since the last call."""
        finished, self._member = self._member, zlib.compressobj(wbits=_GZIP)
        return finished.flush()


@dataclass(frozen=True)
class Frame:
    time: float
    samples: dict[str, list[Any]]
    marks: list[Mark]
    parts: dict[str, Any]


@dataclass
class Recording:
    name: str
    header: dict[str, Any]
    frames: list[Frame] = field(default_factory=list)
    flaw: str | None = "it was not closed: the process was killed or is still recording"
    """Why the recording stops where it does, unless it was closed properly."""


def _members(path: Path) -> Iterator[bytes]:
    """Each member once its checksum has passed, and the last one as far as it was written."""
    total = 0
    with path.open("rb") as file:
        member, text = zlib.decompressobj(_GZIP), bytearray()
        while packed := member.unused_data or file.read(_READ_BYTES):
            if member.eof:
                member = zlib.decompressobj(_GZIP)
            text += member.decompress(packed)
            if len(text) > _MAX_MEMBER_BYTES or total + len(text) > _MAX_UNPACKED_BYTES:
                raise FileFormatError(f"{path} unpacks to far more than any recording does.")
            if member.eof:
                total += len(text)
                yield bytes(text)
                text.clear()
        yield bytes(text)


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:20]} is not a finite number")
    return number


def _records(path: Path) -> Iterator[dict[str, Any]]:
    decode = json.JSONDecoder(parse_constant=_finite, parse_float=_finite).decode
    for member in _members(path):
        for line in member.split(b"\n")[:-1]:  # what follows the last newline is a record cut short
            yield _expect(decode(line.decode()), dict, "a record")


def _expect(value: Any, kind: Any, what: str) -> Any:
    if not isinstance(value, kind):
        raise ValueError(f"{what} has the wrong type")  # noqa: TRY004 - it is the file that is wrong
    return value


def _time(value: Any) -> float:
    if not 0 <= _expect(value, int | float, "a time") < _LATEST_TIME:
        raise ValueError("a time is out of range")
    return float(value)


def _frame(record: dict[str, Any]) -> Frame:
    samples = _expect(record.get("samples"), dict, "samples")
    for rows in samples.values():
        times, values = _expect(rows, list, "a series")[::2], rows[1::2]
        if len(times) != len(values) or not math.isfinite(
            sum(map(_time, times)) + sum(v for v in values if v is not None)
        ):
            raise ValueError("a series is malformed")
    marks = [
        Mark(
            time=_time(_expect(mark, dict, "a mark").get("time")),
            kind=_expect(mark.get("kind"), str, "a mark's kind"),
            text=_expect(mark.get("text"), str, "a mark's text"),
            device_key=_expect(mark.get("device_key"), str | None, "a mark's device"),
        )
        for mark in _expect(record.get("marks"), list, "marks")
    ]
    return Frame(_time(record.get("time")), samples, marks, _expect(record.get("parts"), dict, "parts"))


_DAMAGE = (zlib.error, ValueError, TypeError, OverflowError, RecursionError)


def _header(records: Iterator[dict[str, Any]], path: Path) -> dict[str, Any]:
    try:
        header = next(records, {})
    except FileFormatError:
        raise
    except _DAMAGE:
        header = {}
    if header.get("format") != FORMAT:
        raise FileFormatError(f"{path} is not a gpudash recording: it does not start with a recording's header.")
    if header.get("version") != VERSION:
        raise FileFormatError(
            f"{path} has format version {header.get('version')!r}, and this gpudash reads {VERSION}. Upgrade gpudash."
        )
    return header


def _read(path: Path) -> Recording:
    records = _records(path)
    recording = Recording(path.name, _header(records, path))
    try:
        for record in records:  # other kinds are left for later versions to add
            if record.get("kind") == "frame":
                recording.frames.append(_frame(record))
            elif record.get("kind") == "end":
                recording.flaw = None
    except FileFormatError:
        raise
    except _DAMAGE as error:
        recording.flaw = f"the rest of the file is damaged ({error})"
    if not recording.frames:
        raise FileFormatError(f"{path} has no samples: {recording.flaw or 'none were recorded'}.")
    return recording


def read(path: Path) -> Recording:
    """Everything up to the last whole record."""
    try:
        return _read(path)
    except OSError as error:
        kind = MissingFileError if isinstance(error, FileNotFoundError) else FileAccessError
        raise kind(f"Cannot read {path}: {error.strerror}.") from None
