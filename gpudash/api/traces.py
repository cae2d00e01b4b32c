"""Opening a trace. It imports no torch."""

from gpudash.analysis.trace.answers import TraceAnswers
from gpudash.analysis.trace.tables import TraceTables
from gpudash.api.opening import read
from gpudash.api.paths import PathLike, checked_path
from gpudash.api.trace import Trace


def load_trace(path: PathLike) -> Trace:
    """Opens a Chrome trace that `torch.profiler` wrote, gzipped or not."""
    file = checked_path(path)
    return from_packed(read(file, "trace").packed, file.name)


def from_packed(packed: bytes, name: str) -> Trace:
    return Trace(TraceAnswers(TraceTables.unpack(packed), name))
