"""A live dashboard for PyTorch's GPU memory, streams and settings. docs/api.md describes every name here."""

# Each name is imported on first use, so that importing gpudash costs nothing and starts nothing.
import importlib
from typing import TYPE_CHECKING

from gpudash.model.errors import (
    ExistingFileError,
    FileAccessError,
    FileFormatError,
    GpudashError,
    InvalidArgumentError,
    MemoryLimitError,
    MissingFileError,
    ReadOnlyError,
    SamplerNotRunningError,
    UnavailableError,
    UnknownDeviceError,
    UnknownJobError,
    UnknownSettingError,
)
from gpudash.model.version import __version__

if TYPE_CHECKING:
    from gpudash import results, runtime
    from gpudash.api.allocations import record_allocations, snapshot
    from gpudash.api.comparison import compare
    from gpudash.api.dashboard import show
    from gpudash.api.files import load_snapshot, load_trace
    from gpudash.api.fleet import fleet
    from gpudash.api.gpus import devices, memory, streams, telemetry
    from gpudash.api.jobs import jobs, publish, serve_metrics
    from gpudash.api.largest_batch import largest_batch
    from gpudash.api.magics import load_ipython_extension
    from gpudash.api.measurement import measure
    from gpudash.api.memory_usage import (
        breakdown,
        findings,
        holders,
        last_oom,
        release_cublas_workspaces,
        release_outputs,
        release_tracebacks,
    )
    from gpudash.api.metrics import metrics
    from gpudash.api.module_memory import module_memory, next_step_module_memory
    from gpudash.api.profiling import last_trace, profile, profile_steps
    from gpudash.api.rank_files import load_ranks
    from gpudash.api.regions import mark, spans
    from gpudash.api.run_diff import diff_runs
    from gpudash.api.sampling import History, history, record, start, stop
    from gpudash.api.settings import settings
    from gpudash.api.snapshot import Snapshot
    from gpudash.api.steps import end_step, setting_effects, steps, time_breakdown
    from gpudash.api.stream_names import name_stream
    from gpudash.api.system import system
    from gpudash.api.trace import Trace
    from gpudash.model.gpu import Device, Memory, Process, Stream, Telemetry
    from gpudash.model.job import Job
    from gpudash.model.settings import Setting
    from gpudash.model.timeline import Curve
    from gpudash.model.updates import Mark
    from gpudash.recording.recorder import Recorder
    from gpudash.widgets.dashboard import Dashboard

__all__ = [
    "Curve",
    "Dashboard",
    "Device",
    "ExistingFileError",
    "FileAccessError",
    "FileFormatError",
    "GpudashError",
    "History",
    "InvalidArgumentError",
    "Job",
    "Mark",
    "Memory",
    "MemoryLimitError",
    "MissingFileError",
    "Process",
    "ReadOnlyError",
    "Recorder",
    "SamplerNotRunningError",
    "Setting",
    "Snapshot",
    "Stream",
    "Telemetry",
    "Trace",
    "UnavailableError",
    "UnknownDeviceError",
    "UnknownJobError",
    "UnknownSettingError",
    "__version__",
    "breakdown",
    "compare",
    "devices",
    "diff_runs",
    "end_step",
    "findings",
    "fleet",
    "history",
    "holders",
    "jobs",
    "largest_batch",
    "last_oom",
    "last_trace",
    "load_ipython_extension",
    "load_ranks",
    "load_snapshot",
    "load_trace",
    "mark",
    "measure",
    "memory",
    "metrics",
    "module_memory",
    "name_stream",
    "next_step_module_memory",
    "profile",
    "profile_steps",
    "publish",
    "record",
    "record_allocations",
    "release_cublas_workspaces",
    "release_outputs",
    "release_tracebacks",
    "results",
    "runtime",
    "serve_metrics",
    "setting_effects",
    "settings",
    "show",
    "snapshot",
    "spans",
    "start",
    "steps",
    "stop",
    "streams",
    "system",
    "telemetry",
    "time_breakdown",
]

_NAMES_BY_MODULE = {
    "api.memory_usage": [
        "breakdown",
        "findings",
        "holders",
        "last_oom",
        "release_cublas_workspaces",
        "release_outputs",
        "release_tracebacks",
    ],
    "api.allocations": ["record_allocations", "snapshot"],
    "api.comparison": ["compare"],
    "api.dashboard": ["show"],
    "api.files": ["load_snapshot", "load_trace"],
    "api.fleet": ["fleet"],
    "api.metrics": ["metrics"],
    "api.rank_files": ["load_ranks"],
    "api.run_diff": ["diff_runs"],
    "api.gpus": ["devices", "memory", "streams", "telemetry"],
    "api.jobs": ["jobs", "publish", "serve_metrics"],
    "api.largest_batch": ["largest_batch"],
    "api.measurement": ["measure"],
    "api.magics": ["load_ipython_extension"],
    "api.module_memory": ["module_memory", "next_step_module_memory"],
    "api.profiling": ["last_trace", "profile", "profile_steps"],
    "api.regions": ["mark", "spans"],
    "api.sampling": ["History", "history", "record", "start", "stop"],
    "api.snapshot": ["Snapshot"],
    "api.steps": ["end_step", "setting_effects", "steps", "time_breakdown"],
    "api.stream_names": ["name_stream"],
    "api.settings": ["settings"],
    "api.system": ["system"],
    "api.trace": ["Trace"],
    "recording.recorder": ["Recorder"],
    "model.updates": ["Mark"],
    "model.gpu": ["Device", "Memory", "Process", "Stream", "Telemetry"],
    "model.job": ["Job"],
    "model.settings": ["Setting"],
    "model.timeline": ["Curve"],
    "widgets.dashboard": ["Dashboard"],
}

if not TYPE_CHECKING:  # or a type checker would accept any misspelt name

    def __getattr__(name: str) -> object:
        if name in ("results", "runtime"):
            return importlib.import_module(f"gpudash.{name}")
        for module, names in _NAMES_BY_MODULE.items():
            if name in names:
                value = globals()[name] = getattr(importlib.import_module(f"gpudash.{module}"), name)
                return value
        raise AttributeError(f"module 'gpudash' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
