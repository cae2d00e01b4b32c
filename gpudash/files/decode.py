"""Bytes to plain Python values: a pickle or JSON, gzipped or not, told apart by content. Errors are clauses."""

import gzip
import io
import json
import pickle
import zlib
from collections.abc import Callable
from typing import Any, NoReturn

from gpudash.files import formats
from gpudash.model.errors import FileFormatError
from gpudash.model.units import GIB, MIB

MAX_BYTES = 16 * GIB
"""Of a file, and of what it unpacks to. Six million entries are about 1 GiB."""
MAX_PACKING_RATIO = 500
"""JSON with deep stacks reaches 200."""
TOO_DEEP = "it is nested about a thousand levels deep or more, and a snapshot or a trace has under ten"

_RATIO_FROM_BYTES = 64 * MIB
_BUFFER_BYTES = MIB
_GZIP = b"\x1f\x8b"

Shortcut = Callable[[bytes], object]
"""Reads some JSON faster, and gives `None` for the rest."""


class _Meter(io.RawIOBase):
    """A file that reports how much of it has been read."""

    def __init__(self, stream: io.BufferedIOBase, on_read: Callable[[int], None]) -> None:
        self._stream, self._on_read = stream, on_read
        self.count = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._stream.readinto(memoryview(buffer)[:_BUFFER_BYTES])
        self.count += count
        self._on_read(self.count)
        return count


class _DataOnly(pickle.Unpickler):
    """An unpickler that refuses every global, so that a file can run no code."""

    def find_class(self, module: str, name: str) -> NoReturn:
        named = f"{module}.{name}"
        raise FileFormatError(f"it is a pickle that names {named!r:.100}, which could run code. A snapshot names none")


def _load_json(stream: io.BufferedReader, shortcut: Shortcut) -> object:
    frames: dict[tuple[object, ...], dict[str, Any]] = {}

    def share_frames(found: dict[str, Any]) -> dict[str, Any]:
        """As a pickle does. They are nearly all of a snapshot."""
        if "filename" not in found:
            return found
        try:
            return frames.setdefault(tuple(found.items()), found)
        except TypeError:
            return found

    text = b"".join(iter(lambda: stream.read(_BUFFER_BYTES), b""))
    if (found := shortcut(text)) is not None:
        return found
    try:
        # The profiler writes names as they come, control characters and broken UTF-8 included.
        return json.loads(text.decode(json.detect_encoding(text), "replace"), object_hook=share_frames, strict=False)
    except json.JSONDecodeError as error:
        if error.pos >= len(error.doc.rstrip()) or error.msg.startswith("Unterminated"):
            raise EOFError from None
        raise FileFormatError(
            f"its JSON is cut short or damaged at line {error.lineno}, column {error.colno}"
        ) from None


def _load(stream: io.BufferedReader, shortcut: Shortcut) -> object:
    head = stream.peek()[:4096]
    if not head:
        raise FileFormatError("it is empty")
    if name := formats.foreign(head):
        raise FileFormatError(f"it is {name}")
    if formats.is_pickle(head):
        value = _DataOnly(stream).load()
        stream.peek()  # reaching its end makes gzip check the checksum
        return value
    if head.decode(json.detect_encoding(head), "ignore").lstrip()[:1] in "{[":
        return _load_json(stream, shortcut)
    raise FileFormatError("it is neither a pickle nor JSON, and not a gpudash recording")


def decode(file: io.BufferedIOBase, on_read: Callable[[int, int], None], shortcut: Shortcut = lambda _: None) -> object:
    """Reads a pickle or JSON, gzipped or not, within the limits.

    `on_read` is told how many bytes have been read, and how many they unpacked to.
    """
    packed = _Meter(file, lambda _: None)

    def check(unpacked: int) -> None:
        if unpacked > MAX_BYTES:
            raise FileFormatError(f"it unpacks to over {MAX_BYTES // GIB} GiB, which is the limit")
        if unpacked > max(_RATIO_FROM_BYTES, MAX_PACKING_RATIO * packed.count):
            raise FileFormatError(f"it unpacks to over {MAX_PACKING_RATIO} times its size, which is the limit")
        on_read(packed.count, unpacked)

    buffered = io.BufferedReader(packed)
    try:
        inner = gzip.GzipFile(fileobj=buffered) if buffered.peek().startswith(_GZIP) else buffered
        return _load(io.BufferedReader(_Meter(inner, check), _BUFFER_BYTES), shortcut)
    except FileFormatError:
        raise
    except RecursionError:
        raise FileFormatError(TOO_DEEP) from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise FileFormatError(f"its gzip stream is damaged ({error})") from None
    except (MemoryError, OSError):
        raise
    except Exception as error:  # pickle raises nearly every kind
        if isinstance(error, EOFError) or "truncated" in str(error):
            raise FileFormatError("it is cut short, as when saving or copying it did not finish") from None
        raise FileFormatError(f"it is damaged ({error!s:.200})") from None
