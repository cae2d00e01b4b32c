"""Reads a recording's gzip members from its file, one at a time and in any order."""

import gzip
import io
import re
import tempfile
import threading
import weakref
import zlib
from array import array
from collections.abc import Iterator
from typing import IO

from gpudash.files.decode import MAX_BYTES, MAX_PACKING_RATIO
from gpudash.files.inputs import InputFile
from gpudash.model.units import MIB
from gpudash.recording.writing import GZIP

_MAX_MEMBER_BYTES = 256 * MIB  # a minute of eight GPUs unpacks to about 2 MiB
_PIECE_BYTES = 1 << 12
_MEMBER_START = b"\x1f\x8b\x08\x00\x00\x00\x00\x00"
"""How zlib begins each member. Packed data has those bytes by chance once in 2**64."""
_STARTS_A_MEMBER = re.compile(r'\{"kind": ?"(summary|oom_snapshot)"')


class TooLargeError(Exception):
    """A file unpacks to more than any recording does."""


def _lines_of(opened: InputFile) -> Iterator[str]:
    file = opened.rewound()
    text = io.TextIOWrapper(gzip.GzipFile(fileobj=file) if opened.is_gzipped else file, opened.encoding, "replace")
    total = 0
    try:
        while line := text.readline(_MAX_MEMBER_BYTES):
            total += len(line)
            if total > min(MAX_BYTES, _MAX_MEMBER_BYTES // 4 + MAX_PACKING_RATIO * file.tell()):
                raise TooLargeError
            if line.strip():  # an editor can add blank lines, and drop the last newline
                yield line + "\n" * line.endswith("}")
    except (EOFError, zlib.error, gzip.BadGzipFile):
        return  # the recording then lacks its end, which is reported
    finally:
        text.detach()


def _repacked(opened: InputFile) -> IO[bytes]:
    """Gives a copy in members, of a recording that was gunzipped and perhaps gzipped again as a whole."""
    copy = tempfile.TemporaryFile()  # noqa: SIM115 - the caller keeps it
    member, was_snapshot = zlib.compressobj(1, wbits=GZIP), False
    for line in _lines_of(opened):
        if (start := _STARTS_A_MEMBER.match(line)) or was_snapshot:
            copy.write(member.flush())
            member = zlib.compressobj(1, wbits=GZIP)
        was_snapshot = bool(start and start[1] == "oom_snapshot")
        copy.write(member.compress(line.encode()))
    copy.write(member.flush())
    return copy


class Members:
    """The gzip members of one recording. Only their offsets are in memory, and they are found without unpacking."""

    def __init__(self, opened: InputFile) -> None:
        self._opened = opened  # which keeps the file open, so that deleting it does no harm
        self._file: IO[bytes] = opened.file
        if not opened.is_gzipped or _STARTS_A_MEMBER.search(opened.head.decode(opened.encoding, "ignore")):
            self._file = _repacked(opened)
            weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self._offsets = array("q", [0])
        position, overlap = 1, len(_MEMBER_START) - 1
        while len(piece := self._read(position, MIB)) > overlap:
            self._offsets.extend(position + found.start() for found in re.finditer(_MEMBER_START, piece))
            position += len(piece) - overlap
        self._offsets.append(position + len(piece))

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def _read(self, offset: int, count: int) -> bytes:
        with self._lock:
            self._file.seek(offset)
            return self._file.read(count)

    def pieces(self, number: int) -> Iterator[bytes]:
        """Unpacks a member bit by bit, as far as it was written. At damage it raises `zlib.error`."""
        start, end = self._offsets[number : number + 2]
        member, total = zlib.decompressobj(GZIP), 0
        for position in range(start, end, _PIECE_BYTES):
            packed = self._read(position, min(_PIECE_BYTES, end - position))
            while packed:
                if member.eof:  # what follows is another program's member, or garbage
                    member = zlib.decompressobj(GZIP)
                piece, packed = member.decompress(packed), member.unused_data
                total += len(piece)
                if total > min(_MAX_MEMBER_BYTES, 4 * MIB + MAX_PACKING_RATIO * (position - start)):
                    raise TooLargeError
                yield piece
        if not member.eof and number < len(self) - 1:
            raise zlib.error("a member is cut short")

    def first_line(self, number: int) -> bytes:
        """Unpacks no more of a member than that takes, and so does not check its checksum. A line that is cut short
        gives nothing.
        """
        line = bytearray()
        for piece in self.pieces(number):
            before, newline, _ = piece.partition(b"\n")
            line += before
            if newline:
                return bytes(line)
        return b""
