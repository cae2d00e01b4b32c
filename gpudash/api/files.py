"""Opens snapshots and traces. Nothing here imports torch or the sampler."""

from typing import Any

from gpudash.analysis.snapshot.contents import Contents
from gpudash.analysis.snapshot.parse import parse
from gpudash.api import snapshot, trace
from gpudash.api.paths import PathLike, input_path
from gpudash.api.snapshot import Snapshot
from gpudash.api.trace import Trace
from gpudash.files.inputs import InputFile
from gpudash.files.loader import Loaded, ReaderProcess
from gpudash.model.errors import FileFormatError
from gpudash.recording import recording_file

_WHAT_IT_IS = {
    "snapshot": "an allocator snapshot. Open it with load_snapshot()",
    "trace": "a profiler's trace. Open it with load_trace()",
    "recording": "a gpudash recording. Open it with show(source=...)",
}


def read(opened: InputFile, wanted: str | None = None) -> Loaded:
    file = opened.path
    if recording_file.is_recording(opened):
        found = Loaded("recording", b"")
    else:
        with ReaderProcess(opened) as reader:
            found = reader.result()
    if found.kind == "recording" or wanted not in (None, found.kind):
        raise FileFormatError(f"{file} is not a {wanted or 'snapshot or a trace'}: it is {_WHAT_IT_IS[found.kind]}.")
    return found


def from_packed(kind: str, packed: bytes, name: str) -> Snapshot | Trace:
    return trace.from_packed(packed, name) if kind == "trace" else snapshot.from_packed(packed, name)


def load(opened: InputFile) -> Snapshot | Trace:
    """Opens whichever of the two the file holds."""
    return from_packed(*read(opened), opened.path.name)


def load_snapshot(path: PathLike | dict[str, Any] | list[Any]) -> Snapshot:
    """Opens an allocator snapshot. It imports no torch, and runs no code from the file.

    Args:
        path: A file that `torch.cuda.memory._dump_snapshot` or `Snapshot.save` wrote, or the same as JSON, gzipped or
            not. It can also be what `torch.cuda.memory._snapshot()` returned.

    Returns:
        A `Snapshot`.

    Raises:
        FileAccessError: The file is missing or cannot be read.
        FileFormatError: The file holds something else, is damaged or is too large.
    """
    if isinstance(path, dict | list):
        try:
            return Snapshot(Contents(parse(path), "snapshot"))
        except FileFormatError as error:
            raise FileFormatError(f"That is not a snapshot: {error}.") from None
    file = input_path(path)
    return snapshot.from_packed(read(InputFile(file), "snapshot").packed, file.name)


def load_trace(path: PathLike) -> Trace:
    """Opens a kernel trace. It imports no torch.

    Args:
        path: A Chrome trace that `torch.profiler` wrote, gzipped or not.

    Returns:
        A `Trace`.

    Raises:
        FileAccessError: The file is missing or cannot be read.
        FileFormatError: The file holds something else, is damaged or is too large.
    """
    file = input_path(path)
    return trace.from_packed(read(InputFile(file), "trace").packed, file.name)
