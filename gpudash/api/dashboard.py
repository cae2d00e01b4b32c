"""Puts together the source for a dashboard, and displays it."""

import os
from typing import TYPE_CHECKING, Any

from gpudash.api.connecting import open_recording
from gpudash.api.paths import PathLike, checked_path, is_pid
from gpudash.commands.source import Source
from gpudash.demo.source import DemoReplaySource, DemoWorkloadSource
from gpudash.model.errors import InvalidArgumentError, briefly
from gpudash.notebook.source import KernelSource
from gpudash.recording import recording_file
from gpudash.remote.job_picker import JobPicker
from gpudash.sources.read_only import ReadOnly
from gpudash.sources.static import StaticSource
from gpudash.widgets.dashboard import PANELS, SNAPSHOT_PANEL, TRACE_PANEL, Dashboard
from gpudash.widgets.display import Dock
from gpudash.widgets.snapshot_viewer import SnapshotViewer
from gpudash.widgets.trace_viewer import TraceViewer, ViewedTrace

if TYPE_CHECKING:
    from gpudash.api.snapshot import Snapshot
    from gpudash.api.trace import Trace


def _open(source: object, *, demo: bool, jobs: bool) -> Source:
    if source is None:
        kernel = DemoReplaySource(DemoWorkloadSource(KernelSource()) if demo else KernelSource())
        return JobPicker(home=kernel) if jobs else kernel
    return JobPicker(pid=source) if is_pid(source) else open_recording(source)


def _is_snapshot_or_trace(source: object) -> bool:
    if isinstance(source, str | os.PathLike):
        return not recording_file.is_recording(checked_path(source))
    return type(source).__name__ in ("Snapshot", "Trace")


def _show_snapshot_or_trace(source: Any, panels: tuple[str, ...], *, dock: bool) -> Dashboard:
    from gpudash.api import files, snapshot, trace  # noqa: PLC0415 - watching alone needs no numpy

    if isinstance(source, str | os.PathLike):
        source = files.load(source)
    is_trace = isinstance(source, trace.Trace)
    if set(panels) - {only := "streams" if is_trace else "memory"}:
        raise InvalidArgumentError(f"A {type(source).__name__.lower()} has only the {only} panel.")
    if is_trace:
        viewed = ViewedTrace(trace.page_data_of(source), source._captured)
        return Dashboard(TraceViewer(StaticSource(source.name), viewed), [TRACE_PANEL], dock=dock)
    contents = snapshot.contents_of(source)
    return Dashboard(SnapshotViewer(StaticSource(contents.name), contents), [SNAPSHOT_PANEL], dock=dock)


def show(
    *panels: str,
    source: "PathLike | int | Snapshot | Trace | None" = None,
    read_only: bool = False,
    jobs: bool = False,
    demo: bool = False,
    dock: bool = False,
) -> Dashboard:
    """Displays the dashboard at once, even at the top of a long cell.

    Args:
        panels: Any of "overview", "memory", "streams", "settings" and "system". By default, all.
        source: What to show in place of this process: a published process's pid, a `Snapshot`, a `Trace`, or the path
            of either or of a recording.
        read_only: Whether to refuse every change.
        jobs: Whether to list this user's published processes.
        demo: Whether to add a button that runs a small training job here.
        dock: Whether to put it in a panel beside the notebook, which needs JupyterLab and the `sidecar` package.

    Returns:
        The dashboard, as an ipywidgets widget. `close()` removes it.

    Raises:
        InvalidArgumentError: There is no such panel, or `jobs` or `demo` is combined with a `source`.
        UnknownJobError: No process of this user is published under that pid.
        FileAccessError: The file is missing or cannot be read.
        FileFormatError: The file holds something else, is damaged or is too large.
    """
    for panel in panels:
        if panel not in PANELS:
            hint = "" if isinstance(panel, str) and "." not in panel else " Pass what to show as source=."
            raise InvalidArgumentError(
                f"There is no panel {briefly(panel)}. The panels are: {', '.join(PANELS)}.{hint}"
            )
    if source is not None and (demo or jobs):
        raise InvalidArgumentError("demo= and jobs= start from this process, so they cannot be combined with a source.")
    if dock:
        Dock.check_installed()
    if _is_snapshot_or_trace(source):
        return _show_snapshot_or_trace(source, panels, dock=dock)
    opened = _open(source, demo=demo, jobs=jobs)
    if read_only:
        opened = ReadOnly(opened, "This dashboard was opened")
    try:
        return Dashboard(TraceViewer(SnapshotViewer(opened)), list(dict.fromkeys(panels or PANELS)), dock=dock)
    except BaseException:
        opened.close()
        raise
