"""The dashboard."""

import os
from typing import TYPE_CHECKING, Any

from gpudash.api.paths import PathLike, checked_path, is_pid
from gpudash.api.sampling import open_recording
from gpudash.live import recording
from gpudash.live.read_only import ReadOnly
from gpudash.model.errors import InvalidArgumentError
from gpudash.model.feed import Source
from gpudash.notebook.source import KernelSource
from gpudash.remote.chooser import Chooser
from gpudash.widgets.dashboard import PANELS, SNAPSHOT_PANEL, Dashboard
from gpudash.widgets.explorer import Explorer, Still

if TYPE_CHECKING:
    from gpudash.api.snapshot import Snapshot


def _open(source: object, *, demo: bool, jobs: bool) -> Source:
    if source is None:
        kernel = KernelSource(offers_workload=demo)
        return Chooser(home=kernel) if jobs else kernel
    return Chooser(pid=source) if is_pid(source) else open_recording(source)


def _is_snapshot(source: object) -> bool:
    if isinstance(source, str | os.PathLike):
        return not recording.is_recording(checked_path(source))
    return type(source).__name__ == "Snapshot"


def _show_snapshot(source: Any, panels: tuple[str, ...]) -> Dashboard:
    from gpudash.api.snapshot import contents_of  # noqa: PLC0415 - watching alone needs no numpy
    from gpudash.api.snapshots import load_snapshot  # noqa: PLC0415

    contents = contents_of(load_snapshot(source) if isinstance(source, str | os.PathLike) else source)
    if set(panels) - {"memory"}:
        raise InvalidArgumentError("A snapshot has only the memory panel.")
    return Dashboard(Explorer(Still(contents.name), contents), [SNAPSHOT_PANEL])


def show(
    *panels: str,
    source: "PathLike | int | Snapshot | None" = None,
    read_only: bool = False,
    jobs: bool = False,
    demo: bool = False,
) -> Dashboard:
    """Displays the dashboard at once, and returns it as an ipywidgets widget.

    `panels` picks from "overview", "memory", "streams", "settings" and "system". `source` is a published process's
    pid, a `Snapshot`, or the path of a recording or a snapshot, to show in place of this process. `read_only`
    refuses every change. `jobs` lists this user's published processes. `demo` adds a button that runs a small
    training job here.
    """
    for panel in panels:
        if panel not in PANELS:
            hint = " Pass a file or a pid as source=." if "." in str(panel) or is_pid(panel) else ""
            raise InvalidArgumentError(f"There is no panel {panel!r}. The panels are: {', '.join(PANELS)}.{hint}")
    if source is not None and (demo or jobs):
        raise InvalidArgumentError("demo= and jobs= start from this process, so they cannot be combined with a source.")
    if _is_snapshot(source):
        return _show_snapshot(source, panels)
    opened = _open(source, demo=demo, jobs=jobs)
    if read_only:
        opened = ReadOnly(opened, "This dashboard was opened")
    try:
        return Dashboard(Explorer(opened), list(dict.fromkeys(panels or PANELS)))
    except BaseException:
        opened.close()
        raise
