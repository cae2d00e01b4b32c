"""A file that the user has named, opened once, so that it can be looked at before a reader is chosen for it."""

import contextlib
import io
import json
import tempfile
import weakref
import zlib
from pathlib import Path
from typing import BinaryIO

from gpudash.files.decode import MAX_BYTES
from gpudash.model.errors import FileFormatError, file_error
from gpudash.model.units import GIB, MIB

_HEAD_BYTES = 1 << 14


def _seekable(file: BinaryIO, path: Path) -> BinaryIO:
    """Copies a pipe to a temporary file, since looking at its first bytes would use them up."""
    if file.seekable():
        return file
    copy = tempfile.TemporaryFile()  # noqa: SIM115 - the caller keeps it
    with file:
        while piece := file.read(MIB):
            if copy.write(piece) and copy.tell() > MAX_BYTES:
                copy.close()
                raise FileFormatError(
                    f"Cannot open {path}: it is larger than {MAX_BYTES // GIB} GiB, which is the limit."
                )
    copy.seek(0)
    return copy


class InputFile:
    """An open file that can be read from any offset, even if it was a pipe. It closes once nothing refers to it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.file = _seekable(path.open("rb"), path)
            weakref.finalize(self, self.file.close)
            self.head = self.file.read(_HEAD_BYTES)
            """Its first bytes, gunzipped if need be."""
        except OSError as error:
            raise file_error("read", path, error) from None
        self.is_gzipped = self.head.startswith(b"\x1f\x8b")
        if self.is_gzipped:
            packed, self.head = self.head, b""
            unpacker = zlib.decompressobj(zlib.MAX_WBITS | 16)
            with contextlib.suppress(zlib.error):  # its reader reports the damage
                for start in range(0, len(packed), 64):
                    if not unpacker.eof and len(self.head) < _HEAD_BYTES:
                        self.head += unpacker.decompress(packed[start : start + 64])
        self.encoding = json.detect_encoding(self.head)

    def rewound(self) -> BinaryIO:
        """Gives the file at its start, also for a child process that inherits its descriptor."""
        self.file.seek(0, io.SEEK_END)  # a seek within Python's buffer would not move the descriptor
        self.file.seek(0)
        return self.file
