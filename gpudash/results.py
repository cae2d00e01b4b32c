"""The types of what gpudash's calls give, for annotations. A program never needs to make one."""

from gpudash.api.allocations import AllocationRecorder
from gpudash.api.comparison import Comparison
from gpudash.api.largest_batch import LargestBatch
from gpudash.api.measurement import Measurement
from gpudash.api.memory_usage import OomReport
from gpudash.api.module_memory import ModuleMemory
from gpudash.api.rank_files import RankFiles
from gpudash.api.run_diff import RunDiff
from gpudash.api.sampling import History
from gpudash.api.settings import Plan
from gpudash.api.snapshot import Snapshot
from gpudash.api.stream_names import StreamName
from gpudash.api.trace import Trace
from gpudash.api.what_if import SettingsRanking, WhatIf
from gpudash.model.comparison import Trial
from gpudash.model.fleet import Fleet, FleetRank, OtherGpu
from gpudash.model.gpu import Device, Memory, Process, Stream, Telemetry
from gpudash.model.job import Job
from gpudash.model.largest_batch import BatchRun
from gpudash.model.memory_usage import Breakdown, Finding, Holder, Part, Pin
from gpudash.model.module_memory import ModuleUsage
from gpudash.model.oom import Advice, GrowingHolder, InForce
from gpudash.model.rank_files import RankFile
from gpudash.model.result import Results
from gpudash.model.run_diff import Change, KernelChange, SetupChange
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
from gpudash.model.steps import LineShare, SettingEffect, ShapePoint, Step, TimeBreakdown, TimeShare
from gpudash.model.system import Fact, System
from gpudash.model.timeline import Curve
from gpudash.model.trace import Gap, GpuActivity, HostSync, Kernel, PageableCopy, StreamActivity, Work
from gpudash.model.updates import Mark, Span
from gpudash.recording.recorder import Recorder
from gpudash.remote.metrics_server import MetricsServer

__all__ = [
    "Advice",
    "Allocation",
    "AllocationRecorder",
    "BatchRun",
    "Block",
    "Breakdown",
    "CallSite",
    "Category",
    "Change",
    "Comparison",
    "Curve",
    "Device",
    "Event",
    "Fact",
    "Finding",
    "Fleet",
    "FleetRank",
    "Frame",
    "Gap",
    "GpuActivity",
    "GrowingHolder",
    "Growth",
    "History",
    "Holder",
    "HostSync",
    "InForce",
    "Job",
    "Kernel",
    "KernelChange",
    "LargestBatch",
    "LeakSuspect",
    "LineShare",
    "Mark",
    "Measurement",
    "Memory",
    "MetricsServer",
    "ModuleMemory",
    "ModuleUsage",
    "OomReport",
    "OtherGpu",
    "PageableCopy",
    "Part",
    "Pin",
    "Plan",
    "Pool",
    "Process",
    "RankFile",
    "RankFiles",
    "Recorder",
    "Results",
    "RunDiff",
    "Setting",
    "SettingChange",
    "SettingEffect",
    "SettingsRanking",
    "SetupChange",
    "ShapePoint",
    "Snapshot",
    "SnapshotSummary",
    "Span",
    "Step",
    "Stream",
    "StreamActivity",
    "StreamName",
    "System",
    "Telemetry",
    "TimeBreakdown",
    "TimeShare",
    "Trace",
    "Trial",
    "WhatIf",
    "Work",
]
