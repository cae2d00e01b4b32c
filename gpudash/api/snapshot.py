"""`Snapshot`: what an allocator held and how it came to, as tables and plots."""

import math
import numbers
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

from gpudash.analysis.snapshot import growth, unparse, usage
from gpudash.analysis.snapshot.contents import Contents
from gpudash.analysis.snapshot.device_analysis import DeviceAnalysis
from gpudash.analysis.snapshot.tables import Tables
from gpudash.api.paths import PathLike, checked_path, write_file
from gpudash.api.what_if import SettingsRanking, WhatIf, predict, rank
from gpudash.backend.devices import cuda_index
from gpudash.figures import snapshot as figures
from gpudash.model.errors import InvalidArgumentError, UnavailableError, UnknownDeviceError, briefly
from gpudash.model.gpu import Device
from gpudash.model.oom import OomDiagnosis
from gpudash.model.result import Results
from gpudash.model.settings import Value
from gpudash.model.snapshot import (
    Allocation,
    Block,
    CallSite,
    Category,
    Event,
    Growth,
    LeakSuspect,
    Pool,
    SnapshotSummary,
)
from gpudash.widgets import offline

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

Place = Literal["start", "peak", "end"] | float
"""A number is in seconds from the first entry, or in entries where the snapshot has no times."""
When = Place | tuple[Place, Place]


def _moment(found: DeviceAnalysis, at: object) -> int:
    history = found.history
    is_number = isinstance(at, numbers.Real) and not isinstance(at, bool) and math.isfinite(at)
    if not is_number and not (isinstance(at, str) and at in ("start", "peak", "end")):
        raise InvalidArgumentError(f'at= takes "start", "peak", "end", a number or a pair of them, not {briefly(at)}.')
    if at != "end" and history.why_no_history:
        raise UnavailableError(f"Only the end of cuda:{history.device} is known, because {history.why_no_history}.")
    if isinstance(at, str):
        return {"start": 0, "peak": history.peak_moment, "end": history.last_moment}[at]
    assert isinstance(at, numbers.Real)
    if not 0 <= float(at) <= (end := history.place_of(history.last_moment)):
        unit = "entries" if history.start_us is None else "seconds"
        raise InvalidArgumentError(f"The history runs from 0 to {end} {unit}, so {at} is not in it.")
    return history.moment_at(float(at))


def _moments(found: DeviceAnalysis, at: object) -> tuple[int, int]:
    first, last = (_moment(found, each) for each in (at if isinstance(at, tuple | list) and len(at) == 2 else (at, at)))
    if first > last:
        raise InvalidArgumentError(f"The range {at!r} ends before it starts.")
    return first, last


def _highest(found: DeviceAnalysis, at: object) -> int:
    first, last = _moments(found, at)
    return first + int(found.history.requested[first : last + 1].argmax())


def _text(search: object) -> str:
    if not isinstance(search, str):
        raise InvalidArgumentError(f"search= takes part of a file's or a function's name, not {briefly(search)}.")
    return search


class Snapshot:
    """The allocator's segments and blocks at one time, and the history that led to them, if it was recorded.

    Get one from `snapshot()`, `load_snapshot()` or `record_allocations()`. A place in its history is in seconds from
    the first entry, or in entries where the snapshot has no times.
    """

    def __init__(self, contents: Contents) -> None:
        self._contents = contents

    @property
    def name(self) -> str:
        """The file's name, or the process and the time."""
        return self._contents.name

    @property
    def warnings(self) -> list[str]:
        """Why part of it could not be used."""
        return self._contents.warnings

    @property
    def devices(self) -> list[int]:
        """The CUDA indices that it has segments or a history of."""
        return list(self._contents.devices)

    def _of(self, device: object) -> DeviceAnalysis:
        known = self._contents.devices
        index = device.index if isinstance(device, Device) else cuda_index(device, takes="an index or 'cuda:0'")
        if index is None and known and not isinstance(device, Device):
            return known[self._contents.main_device]
        if index not in known:
            has = ", ".join(f"cuda:{each}" for each in known) or "none: it has no segments and no history"
            wanted = "any GPU" if device is None else "that GPU" if index is None else f"cuda:{index}"
            raise UnknownDeviceError(f"The snapshot has nothing of {wanted}. Its GPUs are {has}.")
        return known[index]

    def _alive(self, device: object, at: When, search: str) -> tuple[DeviceAnalysis, Any]:
        found = self._of(device)
        moment = _highest(found, at)
        return found, found.alive(moment, moment, _text(search))

    def summary(self, device: object = None) -> SnapshotSummary:
        """Sums up one GPU.

        Args:
            device: An index or "cuda:0". By default, the GPU that reserved most.

        Returns:
            Its bytes at the end, and its peaks if there is a history.

        Raises:
            UnknownDeviceError: The snapshot has nothing of that GPU.
        """
        return self._of(device).summary()

    def pools(self, device: object = None, *, at: When = "end") -> Results[Pool]:
        """Lists the free and the releasable memory by stream, pool and size class.

        Args:
            device: An index or "cuda:0". By default, the GPU that reserved most.
            at: "start", "peak", "end", a place in the history, or a pair of those, which stands for the peak between
                them.

        Returns:
            A `Pool` for each, in bytes.

        Raises:
            UnknownDeviceError: The snapshot has nothing of that GPU.
            InvalidArgumentError: `at` is not in the history.
            UnavailableError: No history was recorded, so only "end" is known.
        """
        found = self._of(device)
        return found.pools(_highest(found, at))

    def blocks(self, device: object = None, *, at: When = "end") -> Results[Block]:
        """Lists the block map.

        Args:
            device: An index or "cuda:0". By default, the GPU that reserved most.
            at: "start", "peak", "end", a place in the history, or a pair of those, which stands for the peak between
                them.

        Returns:
            Each `Block`, allocated or free, in order of address.

        Raises:
            UnknownDeviceError: The snapshot has nothing of that GPU.
            InvalidArgumentError: `at` is not in the history.
            UnavailableError: No history was recorded, so only "end" is known.
        """
        found = self._of(device)
        return found.blocks(_highest(found, at))

    def allocations(self, device: object = None, *, at: When = "end", search: str = "") -> Results[Allocation]:
        """Lists what was alive at one moment, or at any time between two.

        Args:
            device: An index or "cuda:0". By default, the GPU that reserved most.
            at: "start", "peak", "end", a place in the history, or a pair of those.
            search: Keeps only allocations with this text in a frame's file or function.

        Returns:
            Each `Allocation` with its stack, largest first.

        Raises:
            UnknownDeviceError: The snapshot has nothing of that GPU.
            InvalidArgumentError: `at` is not in the history.
            UnavailableError: No history was recorded, so only "end" is known.
        """
        found = self._of(device)
        return found.allocations(found.alive(*_moments(found, at), _text(search)))

    def call_sites(self, device: object = None, *, at: When = "end", search: str = "") -> Results[CallSite]:
        """Sums what was alive by the line of your code that allocated it.

        Args:
            device: An index or "cuda:0". By default, the GPU that reserved most.
            at: "start", "peak", "end", a place in the history, or a pair of those, which stands for the peak between
                them.
            search: Keeps only allocations with this text in a frame's file or function.

        Returns:
            Each `CallSite` with its bytes, largest first.

        Raises:
            UnknownDeviceError: The snapshot has nothing of that GPU.
            InvalidArgumentError: `at` is not in the history.
            UnavailableError: No history was recorded, so only "end" is known.
        """
        found, alive = self._alive(device, at, search)
        return found.call_sites(alive)

    def categories(self, device: object = None, *, at: When = "end", search: str = "") -> Results[Category]:
        """Sums what was alive by its use, as inferred from stacks and lifetimes.

        Args:
            device: An index or "cuda:0". By default, the GPU that reserved most.
            at: "start", "peak", "end", a place in the history, or a pair of those, which stands for the peak between
                them.
            search: Keeps only allocations with this text in a frame's file or function.

        Returns:
            The bytes of parameters, activations, gradients, optimizer state and the rest.

        Raises:
            UnknownDeviceError: The snapshot has nothing of that GPU.
            InvalidArgumentError: `at` is not in the history.
            UnavailableError: No history was recorded, so only "end" is known.
        """
        found, alive = self._alive(device, at, search)
        return found.categories(alive)

    def events(self, device: object = None) -> Results[Event]:
        """Lists the OOMs and the annotations, such as optimizer steps.

        Args:
            device: An index or "cuda:0". By default, the GPU that reserved most.

        Returns:
            Each `Event`, in order.

        Raises:
            UnknownDeviceError: The snapshot has nothing of that GPU.
        """
        return self._of(device).events()

    def ooms(self, device: object = None) -> Results[OomDiagnosis]:
        """Explains each of the last 20 OOMs in the history, as far as that is possible without the driver's figures.

        Args:
            device: An index or "cuda:0". By default, the GPU that reserved most.

        Returns:
            A report like `last_oom()`'s for each.

        Raises:
            UnknownDeviceError: The snapshot has nothing of that GPU.
        """
        return usage.ooms(self._of(device))

    def curve(self, device: object = None) -> dict[str, Any]:
        """Gives requested and reserved memory over the whole history.

        Args:
            device: An index or "cuda:0". By default, the GPU that reserved most.

        Returns:
            The numpy columns `at`, `requested_bytes` and `reserved_bytes`, with a row for the start and one after each
            entry.

        Raises:
            UnknownDeviceError: The snapshot has nothing of that GPU.
            UnavailableError: No history was recorded.
        """
        found = self._of(device)
        _moment(found, "start")
        history = found.history
        columns = {"requested_bytes": history.requested.copy(), "reserved_bytes": history.reserved.copy()}
        return {"at": history.ticks / history.ticks_per_unit, **columns}

    def growth(
        self, device: object = None, *, at: tuple[Place, Place] = ("start", "end"), search: str = ""
    ) -> Results[Growth]:
        """Says what grew from one place in the history to another.

        Args:
            device: An index or "cuda:0". By default, the GPU that reserved most.
            at: The two ends, each "start", "peak", "end" or a place in the history.
            search: Keeps only allocations with this text in a frame's file or function.

        Returns:
            The `Growth` of each call site in bytes, largest first.

        Raises:
            UnknownDeviceError: The snapshot has nothing of that GPU.
            InvalidArgumentError: `at` is not in the history.
            UnavailableError: No history was recorded, so only "end" is known.
        """
        if not isinstance(at, tuple | list):
            raise InvalidArgumentError(
                f'Growth is between two places, such as at=("start", "peak"), not at={briefly(at)}.'
            )
        found = self._of(device)
        before, after = (found.held(found.alive(each, each, _text(search))) for each in _moments(found, at))
        return growth.between(before, after)

    def diff(
        self, earlier: "Snapshot", device: object = None, *, at: Literal["peak", "end"] = "end"
    ) -> Results[Growth]:
        """Says what grew since an earlier snapshot. Lines that an edit has moved in between are matched.

        Args:
            earlier: The snapshot to compare with.
            device: An index or "cuda:0". By default, the GPU that reserved most.
            at: Whether to compare their ends or their peaks.

        Returns:
            The `Growth` of each call site in bytes, largest first.

        Raises:
            InvalidArgumentError: `earlier` is not a `Snapshot`, or `at` is neither "end" nor "peak".
            UnknownDeviceError: Neither snapshot has anything of that GPU.
            UnavailableError: One of them has no history, so its peak is not known.
        """
        contents = contents_of(earlier)
        if not (isinstance(at, str) and at in ("end", "peak")):
            raise InvalidArgumentError(f'Two snapshots are compared at="end" or at="peak", not at={briefly(at)}.')
        try:
            index = self._of(device).history.device
        except UnknownDeviceError:  # all that it had there may have been given back
            index = earlier._of(device).history.device
        for each in (earlier, self):
            if index in each.devices:
                _moment(each._of(index), at)
        return growth.of_snapshots(contents, self._contents, (index, index), at)

    def leak_suspects(self, device: object = None) -> Results[LeakSuspect]:
        """Finds the call sites whose live bytes rise step after step.

        Args:
            device: An index or "cuda:0". By default, the GPU that reserved most.

        Returns:
            Each `LeakSuspect`, with its growth in bytes a step.

        Raises:
            UnknownDeviceError: The snapshot has nothing of that GPU.
        """
        return self._of(device).leak_suspects()

    def what_if(
        self, settings: Mapping[str, Value] | None = None, *, total_bytes: int | None = None, device: object = None
    ) -> WhatIf:
        """Predicts what the recorded run would have reserved under other allocator settings, or on another GPU.

        It replays the history through a model of the allocator, and needs neither torch nor a GPU.

        Args:
            settings: Keys of `gpudash.settings` with their values, as `{"allocator.expandable_segments": True}`. The
                others stay as they were recorded.
            total_bytes: The memory of the GPU to predict for. By default, the one that it ran on.
            device: An index or "cuda:0". By default, the GPU that reserved most.

        Returns:
            The peak, whether it fits, and how well the model reproduces this history.

        Raises:
            InvalidArgumentError: A value is not accepted, or a replay cannot follow that setting.
            UnknownSettingError: A key is not a setting.
            UnknownDeviceError: The snapshot has nothing of that GPU.
            UnavailableError: No history was recorded.
        """
        return predict(self._of(device), settings, total_bytes)

    def best_settings(self, *, total_bytes: int | None = None, device: object = None) -> SettingsRanking:
        """Replays the history under each allocator setting that could help, and ranks them.

        Args:
            total_bytes: The memory of the GPU to predict for. By default, the one that it ran on.
            device: An index or "cuda:0". By default, the GPU that reserved most.

        Returns:
            A `WhatIf` for each, the best first, with the line to paste if one is worth it.

        Raises:
            InvalidArgumentError: `total_bytes` is not a GPU's size.
            UnknownDeviceError: The snapshot has nothing of that GPU.
            UnavailableError: No history was recorded.
        """
        return rank(self._of(device), total_bytes)

    def plot_timeline(
        self, device: object = None, *, at: tuple[Place, Place] = ("start", "end"), search: str = ""
    ) -> "Figure":
        """Draws memory over the history, stacked by call site.

        Args:
            device: An index or "cuda:0". By default, the GPU that reserved most.
            at: The two ends, each "start", "peak", "end" or a place in the history.
            search: Keeps only allocations with this text in a frame's file or function.

        Returns:
            A plotly figure.

        Raises:
            UnknownDeviceError: The snapshot has nothing of that GPU.
            InvalidArgumentError: `at` is not in the history.
            UnavailableError: No history was recorded, so only "end" is known.
        """
        found = self._of(device)
        return figures.timeline(found, *_moments(found, at), _text(search))

    def plot_blocks(self, device: object = None, *, at: When = "end") -> "Figure":
        """Draws the block map.

        Args:
            device: An index or "cuda:0". By default, the GPU that reserved most.
            at: "start", "peak", "end", a place in the history, or a pair of those, which stands for the peak between
                them.

        Returns:
            A plotly figure.

        Raises:
            UnknownDeviceError: The snapshot has nothing of that GPU.
            InvalidArgumentError: `at` is not in the history.
            UnavailableError: No history was recorded, so only "end" is known.
        """
        return figures.block_map(self.blocks(device, at=at))

    def plot_flame(self, device: object = None, *, at: When = "end", search: str = "") -> "Figure":
        """Draws what was alive as a flame graph.

        Args:
            device: An index or "cuda:0". By default, the GPU that reserved most.
            at: "start", "peak", "end", a place in the history, or a pair of those, which stands for the peak between
                them.
            search: Keeps only allocations with this text in a frame's file or function.

        Returns:
            A plotly figure.

        Raises:
            UnknownDeviceError: The snapshot has nothing of that GPU.
            InvalidArgumentError: `at` is not in the history.
            UnavailableError: No history was recorded, so only "end" is known.
        """
        found, alive = self._alive(device, at, search)
        return figures.flame(found.flame(alive))

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Writes it as a pickle that `load_snapshot` and PyTorch's viewer open.

        Args:
            path: The file to write.
            overwrite: Whether to replace a file that exists.

        Raises:
            ExistingFileError: The file exists, and `overwrite` is false.
            FileAccessError: The file cannot be written.
        """
        write_file(checked_path(path), unparse.to_pickle(self._contents.tables), overwrite=overwrite)

    def to_html(
        self, path: PathLike, *, since: "Snapshot | None" = None, what_if: bool = False, overwrite: bool = False
    ) -> None:
        """Writes the explorer as one page that works offline.

        Args:
            path: The file to write.
            since: An earlier snapshot, to show what grew since.
            what_if: Whether to fill the "What if" view even for a long history, which takes some seconds.
            overwrite: Whether to replace a file that exists.

        Raises:
            ExistingFileError: The file exists, and `overwrite` is false.
            FileAccessError: The file cannot be written.
        """
        page = offline.snapshot_page(self._contents, None if since is None else contents_of(since), what_if=what_if)
        write_file(path, page, overwrite=overwrite)

    def to_dict(self) -> dict[str, Any]:
        """Gives its name, its warnings and each GPU's summary, in the types that JSON has."""
        devices = {str(index): found.summary().to_dict() for index, found in self._contents.devices.items()}
        return {"name": self.name, "devices": devices, "warnings": self.warnings}

    def _overview(self) -> "Results[Any]":
        summaries = [_Brief(**vars(found.summary())) for found in self._contents.devices.values()]
        return Results(summaries, " ".join(self.warnings) or (None if summaries else "No segments and no history."))

    def __repr__(self) -> str:
        return repr(self._overview())

    def _repr_html_(self) -> str:
        return self._overview()._repr_html_()


class _Brief(SnapshotSummary):
    """A summary that prints only its main figures."""

    def shown_fields(self) -> dict[str, str]:
        shown = super().shown_fields()
        names = ("device", "reserved_bytes", "allocated_bytes", "releasable_bytes", "peak_requested_bytes", "entries")
        return {name: shown[name] for name in (*names, "ooms")}


def contents_of(snapshot: object) -> Contents:
    if not isinstance(snapshot, Snapshot):
        raise InvalidArgumentError(f"{briefly(snapshot)} is not a Snapshot. Open a file with gpudash.load_snapshot().")
    return snapshot._contents


def from_packed(packed: bytes, name: str) -> Snapshot:
    return Snapshot(Contents(Tables.unpack(packed), name))
