"""Opens a live capture, as the file that the profiler wrote and by the same reader."""

import tempfile
from dataclasses import replace
from pathlib import Path

from gpudash.analysis.trace.tables import TraceTables
from gpudash.analysis.trace.trace_analysis import TraceAnalysis
from gpudash.files.inputs import InputFile
from gpudash.files.loader import ReaderProcess
from gpudash.model.errors import FileFormatError, file_error
from gpudash.model.trace import Captured


def read_capture(captured: Captured) -> TraceAnalysis:
    try:
        with tempfile.TemporaryDirectory(prefix="gpudash-") as folder:
            path = Path(folder, "capture.json.gz")
            path.write_bytes(captured.gzipped_json)
            with ReaderProcess(InputFile(path)) as reader:
                kind, packed = reader.quiet_result()
    except OSError as error:
        raise file_error("write", Path(tempfile.gettempdir()), error) from None
    if kind != "trace":
        raise FileFormatError("The source sent something other than a trace.")
    tables = TraceTables.unpack(packed)
    warning = " ".join(filter(None, [captured.warning, tables.warning])) or None
    return TraceAnalysis(
        replace(tables, why_empty=captured.why_empty or tables.why_empty, warning=warning), captured.name
    )
