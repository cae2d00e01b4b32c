"""The dashboard, from a call or a magic."""

from typing import Any

from IPython.core.error import UsageError

from gpudash.api.sampling import PathLike, is_pid, open_recording
from gpudash.live.read_only import ReadOnly
from gpudash.model.errors import GpudashError, InvalidArgumentError
from gpudash.model.feed import Source
from gpudash.notebook.source import KernelSource
from gpudash.remote.chooser import Chooser
from gpudash.widgets.dashboard import PANELS, Dashboard


def _open(source: PathLike | int | None, *, demo: bool, jobs: bool) -> Source:
    if source is None:
        kernel = KernelSource(offers_workload=demo)
        return Chooser(home=kernel) if jobs else kernel
    if demo or jobs:
        raise InvalidArgumentError("demo= and jobs= start from this process, so they cannot be combined with a source.")
    return Chooser(pid=source) if is_pid(source) else open_recording(source)


def show(
    *panels: str, source: PathLike | int | None = None, read_only: bool = False, jobs: bool = False, demo: bool = False
) -> Dashboard:
    """Displays the dashboard at once, and returns it as an ipywidgets widget.

    `panels` picks from "overview", "memory", "streams" and "settings". `source` is a published process's pid or a
    recording's path, to show in place of this process. `read_only` refuses every change. `jobs` lists this user's
    published processes. `demo` adds a button that runs a small training job in this process.
    """
    for panel in panels:
        if panel not in PANELS:
            hint = " Pass a file or a pid as source=." if "." in str(panel) or is_pid(panel) else ""
            raise InvalidArgumentError(f"There is no panel {panel!r}. The panels are: {', '.join(PANELS)}.{hint}")
    opened = _open(source, demo=demo, jobs=jobs)
    if read_only:
        opened = ReadOnly(opened, "This dashboard was opened")
    try:
        return Dashboard(opened, list(dict.fromkeys(panels or PANELS)))
    except BaseException:
        opened.close()
        raise


def _magic(line: str) -> None:
    """%gpudash [overview] [memory] [streams] [settings] displays the dashboard."""
    try:
        show(*line.split())
    except GpudashError as error:
        raise UsageError(str(error)) from None


def load_ipython_extension(shell: Any) -> None:
    shell.register_magic_function(_magic, magic_name="gpudash")
