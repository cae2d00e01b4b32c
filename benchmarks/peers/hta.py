"""Prints HolisticTraceAnalysis's figures for one trace as JSON, in microseconds and percent."""

import json
import logging
import shutil
import sys
import tempfile

from hta.trace_analysis import TraceAnalysis

logging.disable()
with tempfile.TemporaryDirectory() as folder:
    shutil.copy(sys.argv[1], folder)
    analysis = TraceAnalysis(trace_dir=folder, include_last_profiler_step=True)
    times = analysis.get_temporal_breakdown(visualize=False).iloc[0]
    overlap = analysis.get_comm_comp_overlap(visualize=False).iloc[0]["comp_comm_overlap_pctg"]
print(json.dumps([*(float(times[f"{name}_time(us)"]) for name in ("kernel", "idle", "compute")), float(overlap)]))
