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
    """All that was sampled of one GPU, with the dashboard's charts as plotly figures.

    Attributes:
        device: The GPU.
        curves: A `Curve` by field name, such as `allocated_bytes` or `utilization_percent`.
        lanes: The busy share of each stream, by its handle. A sample covers the time since the one before.
        stream_names: The name of each of those streams.
        marks: What happened, such as OOMs, changes of settings and cells.
        note: Why it may be incomplete.
    """

    def plot_overview(self) -> "Figure":
        """Draws the driver's load, power and temperature over time.

        Returns:
            A plotly figure.
        """
        return figure("overview", self)

    def plot_memory(self) -> "Figure":
        """Draws allocated and reserved memory, against the driver's figure over time.

        Returns:
            A plotly figure.
        """
        return figure("memory", self)

    def plot_steps(self) -> "Figure":
        """Draws the time of a step over time.

        Returns:
            A plotly figure.
        """
        return figure("steps", self)

    def plot_streams(self) -> "Figure":
        """Draws each stream's busy share over time.

        Returns:
            A plotly figure.
        """
        return figure("streams", self)

    def to_csv(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Writes a row for each sample, bucket and mark, with times in Unix seconds.

        Args:
            path: The file to write.
            overwrite: Whether to replace a file that exists.

        Raises:
            ExistingFileError: The file exists, and `overwrite` is false.
            FileAccessError: The file cannot be written.
        """
        write_csv(csv_export.timeline_rows(self), path, overwrite=overwrite)


def start(*, sample_streams: bool | None = None, track_steps: bool | None = None) -> None:
    """Runs the sampler until `stop()`, with or without a dashboard. It imports no torch.

    Args:
        sample_streams: `False` keeps it from querying streams, for code that captures CUDA graphs outside torch. `None`
            leaves that as it is.
        track_steps: `False` keeps it from timing steps and from sampling the loop's stack. `None` leaves that as it is.

    Raises:
        InvalidArgumentError: An option is not `True`, `False` or `None`.
    """
    for name, value in {"sample_streams": sample_streams, "track_steps": track_steps}.items():
        if not isinstance(value, bool | None):
            raise InvalidArgumentError(f"{name} takes True or False, not {briefly(value)}.")
    follow_cells(lifecycle.hold(_BY_REQUEST, sample_streams=sample_streams, track_steps=track_steps))


def stop() -> None:
    """Ends the sampler and every recording, and removes gpudash's threads and hooks. Dashboards keep what they show."""
    lifecycle.stop()
    sender.stop()


def history(device: object = None, *, source: PathLike | int | None = None, at: float | None = None) -> History:
    """Gives what the sampler has seen of one GPU: every sample of the last five minutes, and buckets for a day.

    Args:
        device: An index, "cuda:0", a `torch.device`, a UUID or one of `devices()`. By default the current GPU, or with
            a `source` the first that it uses.
        source: A published process's pid or a recording's path, to ask in place of this process.
        at: A Unix time in the recording, in seconds. By default, its end.

    Returns:
        The curves, stream lanes and marks, with methods that plot them.

    Raises:
        SamplerNotRunningError: Neither `start()` nor a dashboard is running the sampler here.
        UnknownDeviceError: There is no such GPU.
        UnknownJobError: No process of this user is published under that pid.
        InvalidArgumentError: `at` is outside the recording, or `source` is not one.
        FileFormatError: The file is not a recording, or is damaged.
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
    """Appends what the sampler sees to a new file, once a second. It starts the sampler if need be.

    Args:
        path: The file to write, usually named `*.gpudash`.
        overwrite: Whether to replace a file that exists.

    Returns:
        A context manager with `stop()`.

    Raises:
        ExistingFileError: The file exists, and `overwrite` is false.
        FileAccessError: The file cannot be written.
    """
    recorder = Recorder(checked_path(path), overwrite=overwrite)
    follow_cells(sampler := lifecycle.require())
    sampler.sample_now()  # from this reading on, a rise of torch's peak counter is known to be within the recording
    return recorder


def write_csv(rows: Iterable[csv_export.Row], path: PathLike, *, overwrite: bool) -> None:
    with (
        replacing(checked_path(path), overwrite=overwrite) as draft,
        draft.open("w", encoding="utf-8", errors="replace", newline="") as file,
    ):
        csv_export.write(rows, file)
