"""The sampler, its history, and recordings of it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gpudash.analysis import csv_export
from gpudash.api.connecting import connect_for_history
from gpudash.api.paths import PathLike, checked_path, is_pid
from gpudash.backend import devices
from gpudash.commands.table import Seek
from gpudash.figures.history import figure
from gpudash.files.writing import replacing
from gpudash.histories import timelines
from gpudash.model.errors import InvalidArgumentError, briefly
from gpudash.model.timeline import Timeline
from gpudash.notebook.sender import sender
from gpudash.notebook.source import follow_cells
from gpudash.recording.recorder import Recorder
from gpudash.sampling import lifecycle

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_BY_REQUEST = object()


@dataclass(frozen=True, kw_only=True, repr=False)
class History(Timeline):
    """All that was sampled of one device, with the dashboard's charts as plotly figures."""

    def plot_overview(self) -> "Figure":
        return figure("overview", self)

    def plot_memory(self) -> "Figure":
        return figure("memory", self)

    def plot_streams(self) -> "Figure":
        return figure("streams", self)

    def to_csv(self, path: PathLike, *, overwrite: bool = False) -> None:
        write_csv(csv_export.timeline_rows(self), path, overwrite=overwrite)


def start(*, sample_streams: bool | None = None) -> None:
    """Runs the sampler until `stop()`, with or without a dashboard.

    `sample_streams=False` stops it from querying streams, for code that captures CUDA graphs outside torch.
    """
    if not isinstance(sample_streams, bool | None):
        raise InvalidArgumentError(f"sample_streams takes True or False, not {briefly(sample_streams)}.")
    follow_cells(lifecycle.hold(_BY_REQUEST, sample_streams=sample_streams))


def stop() -> None:
    """Ends the sampler and every recording, and removes gpudash's threads and hooks. Dashboards keep what they show."""
    lifecycle.stop()
    sender.stop()


def history(device: object = None, *, source: PathLike | int | None = None, at: float | None = None) -> History:
    """What the sampler has seen of a device: here, in the published process `source`, or in the recording `source`.

    `at` is a Unix time in the recording, by default its end. The last five minutes before it have full detail.
    """
    if at is not None and (source is None or is_pid(source)):
        raise InvalidArgumentError("at= picks a moment of a recording, so source= must be a recording's path.")
    with connect_for_history(source) as client:
        if at is not None:
            client.send(Seek(time=at))
        update = client.update_since(None)
    # Only in this process is there a current device, and only here can NVML be asked about one.
    found = devices.resolve_for_cuda(device) if source is None else timelines.pick_device(update, device)
    return History(**vars(timelines.of_device(update, found)))


def record(path: PathLike, *, overwrite: bool = False) -> Recorder:
    """Appends what the sampler sees to a new file, starting it if need be."""
    recorder = Recorder(checked_path(path), overwrite=overwrite)
    follow_cells(lifecycle.require())
    return recorder


def write_csv(rows: Iterable[csv_export.Row], path: PathLike, *, overwrite: bool) -> None:
    with (
        replacing(checked_path(path), overwrite=overwrite) as draft,
        draft.open("w", encoding="utf-8", errors="replace", newline="") as file,
    ):
        csv_export.write(rows, file)
