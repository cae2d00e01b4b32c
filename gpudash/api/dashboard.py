"""The dashboard, from a call or a magic."""

from typing import Any

from IPython.core.error import UsageError

from gpudash.api.sampling import PathLike, open_recording
from gpudash.model.errors import GpudashError, InvalidArgumentError
from gpudash.model.feed import Source
from gpudash.notebook.source import KernelSource
from gpudash.widgets.dashboard import PANELS, Dashboard


def show(*panels: str, source: PathLike | None = None, demo: bool = False) -> Dashboard:
    """Displays the dashboard at once, and returns it as an ipywidgets widget.

    `panels` picks from "overview", "memory", "streams" and "settings". `source` is a recording to show in place of
    this process. `demo` adds a button that runs a small training job in this process.
    """
    for panel in panels:
        if panel not in PANELS:
            hint = " To open a file, pass it as source=." if "." in str(panel) else ""
            raise InvalidArgumentError(f"There is no panel {panel!r}. The panels are: {', '.join(PANELS)}.{hint}")
    if demo and source is not None:
        raise InvalidArgumentError("The demo runs in this process, so it cannot be combined with a source.")
    opened: Source = KernelSource(offers_workload=demo) if source is None else open_recording(source)
    try:
        return Dashboard(opened, list(dict.fromkeys(panels or PANELS)), offers_demo=bool(demo))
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
