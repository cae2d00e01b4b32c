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
    from gpudash import runtime
    from gpudash.api.accounts import (
        OomReport,
        breakdown,
        findings,
        holders,
        last_oom,
        release_cublas_workspaces,
        release_outputs,
        release_tracebacks,
    )
    from gpudash.api.allocations import AllocationRecorder, record_allocations
    from gpudash.api.comparison import Comparison, compare
    from gpudash.api.dashboard import show
    from gpudash.api.gpus import devices, memory, streams, telemetry
    from gpudash.api.jobs import jobs, publish, serve_metrics
    from gpudash.api.magics import load_ipython_extension
    from gpudash.api.profiling import last_trace, profile, profile_steps
    from gpudash.api.regions import mark, spans
    from gpudash.api.sampling import History, history, record, start, stop
    from gpudash.api.snapshot import Snapshot
    from gpudash.api.snapshots import load_snapshot, snapshot
    from gpudash.api.stream_names import StreamName, name_stream
    from gpudash.api.switches import Plan, settings
    from gpudash.api.system import system
    from gpudash.api.trace import Trace, load_trace
    from gpudash.live.recorder import Recorder
    from gpudash.model.accounts import Advice, Breakdown, Finding, Holder, Part, Pin
    from gpudash.model.comparison import Trial
    from gpudash.model.feed import Mark, Span
    from gpudash.model.gpu import Device, Memory, Process, Stream, Telemetry
    from gpudash.model.job import Job
    from gpudash.model.settings import Setting, SettingChange
    from gpudash.model.snapshot import (
        Allocation,
        Block,
        CallSite,
        Category,
        Event,
        Frame,
        Growth,
        LeakSuspect,
        Pool,
        SnapshotSummary,
    )
    from gpudash.model.system import Fact, System
    from gpudash.model.timeline import Curve
    from gpudash.model.trace import Gap, GpuActivity, HostSync, Kernel, PageableCopy, StreamActivity, Work
    from gpudash.widgets.dashboard import Dashboard

__all__ = [
    "Advice",
    "Allocation",
    "AllocationRecorder",
    "Block",
    "Breakdown",
    "CallSite",
    "Category",
    "Comparison",
    "Curve",
    "Dashboard",
    "Device",
    "Event",
    "ExistingFileError",
    "Fact",
    "FileAccessError",
    "FileFormatError",
    "Finding",
    "Frame",
    "Gap",
    "GpuActivity",
    "GpudashError",
    "Growth",
    "History",
    "Holder",
    "HostSync",
    "InvalidArgumentError",
    "Job",
    "Kernel",
    "LeakSuspect",
    "Mark",
    "Memory",
    "MissingFileError",
    "OomReport",
    "PageableCopy",
    "Part",
    "Pin",
    "Plan",
    "Pool",
    "Process",
    "ReadOnlyError",
    "Recorder",
    "SamplerNotRunningError",
    "Setting",
    "SettingChange",
    "Snapshot",
    "SnapshotSummary",
    "Span",
    "Stream",
    "StreamActivity",
    "StreamName",
    "System",
    "Telemetry",
    "Trace",
    "Trial",
    "UnavailableError",
    "UnknownDeviceError",
    "UnknownJobError",
    "UnknownSettingError",
    "Work",
    "__version__",
    "breakdown",
    "compare",
    "devices",
    "findings",
    "history",
    "holders",
    "jobs",
    "last_oom",
    "last_trace",
    "load_ipython_extension",
    "load_snapshot",
    "load_trace",
    "mark",
    "memory",
    "name_stream",
    "profile",
    "profile_steps",
    "publish",
    "record",
    "record_allocations",
    "release_cublas_workspaces",
    "release_outputs",
    "release_tracebacks",
    "runtime",
    "serve_metrics",
    "settings",
    "show",
    "snapshot",
    "spans",
    "start",
    "stop",
    "streams",
    "system",
    "telemetry",
]

_NAMES_BY_MODULE = {
    "api.allocations": ("AllocationRecorder", "record_allocations"),
    "api.snapshot": ("Snapshot",),
    "api.snapshots": ("load_snapshot", "snapshot"),
    "model.snapshot": (
        "Allocation",
        "Block",
        "CallSite",
        "Category",
        "Event",
        "Frame",
        "Growth",
        "LeakSuspect",
        "Pool",
        "SnapshotSummary",
    ),
    "api.dashboard": ("show",),
    "api.magics": ("load_ipython_extension",),
    "api.regions": ("mark", "spans"),
    "api.accounts": (
        "OomReport",
        "breakdown",
        "findings",
        "holders",
        "last_oom",
        "release_cublas_workspaces",
        "release_outputs",
        "release_tracebacks",
    ),
    "model.accounts": ("Advice", "Breakdown", "Finding", "Holder", "Part", "Pin"),
    "api.gpus": ("devices", "memory", "streams", "telemetry"),
    "api.jobs": ("jobs", "publish", "serve_metrics"),
    "model.job": ("Job",),
    "api.sampling": ("History", "history", "record", "start", "stop"),
    "api.switches": ("Plan", "settings"),
    "api.comparison": ("Comparison", "compare"),
    "model.comparison": ("Trial",),
    "api.trace": ("Trace", "load_trace"),
    "api.profiling": ("last_trace", "profile", "profile_steps"),
    "api.stream_names": ("StreamName", "name_stream"),
    "model.trace": ("Gap", "GpuActivity", "HostSync", "Kernel", "PageableCopy", "StreamActivity", "Work"),
    "api.system": ("system",),
    "model.system": ("Fact", "System"),
    "live.recorder": ("Recorder",),
    "model.feed": ("Mark", "Span"),
    "model.gpu": ("Device", "Memory", "Process", "Stream", "Telemetry"),
    "model.settings": ("Setting", "SettingChange"),
    "model.timeline": ("Curve",),
    "widgets.dashboard": ("Dashboard",),
}

if not TYPE_CHECKING:  # or a type checker would accept any misspelt name

    def __getattr__(name: str) -> object:
        if name == "runtime":
            return importlib.import_module("gpudash.runtime")
        for module, names in _NAMES_BY_MODULE.items():
            if name in names:
                value = globals()[name] = getattr(importlib.import_module(f"gpudash.{module}"), name)
                return value
        raise AttributeError(f"module 'gpudash' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
