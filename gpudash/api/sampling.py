"""The sampler, its history, and recordings of it."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from gpudash.backend import devices
from gpudash.figures.history import figure
from gpudash.live import lifecycle, recording, timelines
from gpudash.live.recorder import Recorder
from gpudash.live.replay import ReplaySource
from gpudash.model.errors import InvalidArgumentError
from gpudash.model.timeline import Timeline
from gpudash.notebook.pump import pump

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

PathLike = str | os.PathLike[str]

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


def start(*, sample_streams: bool | None = None) -> None:
    """Runs the sampler until `stop()`, with or without a dashboard.

    `sample_streams=False` stops it from querying streams, for code that captures CUDA graphs outside torch.
    """
    if not isinstance(sample_streams, bool | None):
        raise InvalidArgumentError(f"sample_streams takes True or False, not {sample_streams!r}.")
    lifecycle.hold(_BY_REQUEST, sample_streams=sample_streams)


def stop() -> None:
    """Ends the sampler and every recording, and removes gpudash's threads and hooks. Dashboards keep what they show."""
    lifecycle.stop()
    pump.stop()


def history(device: object = None, *, source: PathLike | None = None) -> History:
    """What the sampler has seen of a device, or what the recording at `source` holds."""
    if source is not None:
        update = open_recording(source).update_since(None)
        return History(**vars(timelines.of_recorded_device(update, device)))
    sampler = lifecycle.require()
    found = devices.resolve_for_cuda(device)
    return History(**vars(timelines.of_device(sampler.history.update_since(None), found)))


def record(path: PathLike, *, overwrite: bool = False) -> Recorder:
    """Appends what the sampler sees to a new file, starting it if need be."""
    return Recorder(_path(path), overwrite=overwrite)


def open_recording(path: PathLike) -> ReplaySource:
    return ReplaySource(recording.read(_path(path)))


def _path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise InvalidArgumentError(f"{path!r} is not a file's path.")
    return Path(path).expanduser()
