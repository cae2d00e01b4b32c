"""Opens a snapshot or a trace, whichever a file holds."""

from pathlib import Path
from typing import TYPE_CHECKING

from gpudash.files.loader import Loaded, Reading
from gpudash.live import recording
from gpudash.model.errors import FileFormatError

if TYPE_CHECKING:
    from gpudash.api.snapshot import Snapshot
    from gpudash.api.trace import Trace

_WHAT_IT_IS = {
    "snapshot": "an allocator snapshot. Open it with load_snapshot()",
    "trace": "a profiler's trace. Open it with load_trace()",
    "recording": "a gpudash recording. Open it with show(source=...)",
}


def read(file: Path, wanted: str | None = None) -> Loaded:
    if recording.is_recording(file):
        found = Loaded("recording", b"")
    else:
        with Reading(file) as reading:
            found = reading.result()
    if found.kind == "recording" or wanted not in (None, found.kind):
        raise FileFormatError(f"{file} is not a {wanted or 'snapshot or a trace'}: it is {_WHAT_IT_IS[found.kind]}.")
    return found


def opened(kind: str, packed: bytes, name: str) -> "Snapshot | Trace":
    from gpudash.api import snapshots, trace  # noqa: PLC0415 - they import this

    return (trace if kind == "trace" else snapshots).from_packed(packed, name)  # type: ignore[no-any-return]
