"""Says where a GPU's memory went and why it ran out, and gets it back."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from gpudash.api.connecting import connect, connect_or_open
from gpudash.api.paths import PathLike
from gpudash.backend import devices
from gpudash.commands.table import FindHolders, GetBreakdown, GetLastOom, GetOomSnapshot, Release
from gpudash.histories import parts
from gpudash.model.memory_usage import Breakdown, Finding, Holder
from gpudash.model.oom import OomDiagnosis
from gpudash.model.result import Results

if TYPE_CHECKING:
    from gpudash.api.snapshot import Snapshot


@dataclass(frozen=True, kw_only=True, repr=False)
class OomReport(OomDiagnosis):
    """An out-of-memory error as it was at the moment of failure, with its cause and what would help.

    Attributes:
        time: When it happened, in Unix seconds.
        device: The GPU's CUDA index.
        requested_bytes: The size of the allocation that failed.
        cause: "capacity", "fragmentation", "other_processes" or "memory_fraction".
        line: The failing line of the user's own code.
        stack: The Python frames, innermost first.
        breakdown: The GPU's memory at that moment.
        pins: The live blocks that kept free memory from being used.
        advice: What would help, the best first, each with about how much it would save.
        count: How many times in a row it failed in just this way.
        phase: "loading", "forward", "backward", "optimizer" or "inference", or `None` outside all of those.
        module: The path of the module that was running, as in `named_modules()`.
        library_line: The innermost line of a library, or else of torch, that the user's line had called.
        place: The last three as a sentence.
        bytes_by_use: The allocated bytes as "parameters", "gradients", "state" (the optimizer's), "activations",
            "kv_cache" and "other". If the error's frames are gone, the last three are all under "other".
        holders: The largest, by name.
        in_force: What was switched on, such as grad mode and autocast.
        growth: The holder that was getting larger from step to step, if one was found.
        bytes_to_come: What the run was still going to allocate, under the keys of `bytes_by_use`.
        needed_bytes: The least that the run needs, with what was to come.
        available_bytes: All that this process's allocator could have had.
        note: What the report could not see, and why.
    """

    __slots__ = ("_source",)  # outside `vars`, and so no field

    def __setstate__(self, state: tuple[dict[str, object], dict[str, object]]) -> None:
        """Restores a copy. Python's own way would assign to the slot, which a frozen class refuses."""
        for name, value in (state[0] | state[1]).items():
            object.__setattr__(self, name, value)

    def snapshot(self) -> "Snapshot":
        """Gives the allocator at the moment of failure, with its history if `record_allocations` was on.

        Returns:
            A `Snapshot`.

        Raises:
            UnavailableError: A later OOM has replaced the snapshot, or so many came in a row that this one got none.
        """
        from gpudash.api.snapshot import from_packed  # noqa: PLC0415 - watching alone needs no numpy

        with connect_or_open(self._source) as client:  # type: ignore[attr-defined]
            return from_packed(client.send(GetOomSnapshot(time=self.time)), "At the OOM")


def breakdown(device: object = None, *, source: int | None = None) -> Breakdown:
    """Splits the driver's figure for a GPU's memory into parts that add up. It does not start CUDA.

    Args:
        device: An index, "cuda:0", a `torch.device`, a UUID or one of `devices()`. By default the current GPU, or with
            a `source` the first that it uses.
        source: A published process's pid, to ask in place of this process.

    Returns:
        The parts in bytes, such as the tensors, the cache and other processes. `result["free"]` picks one.

    Raises:
        UnknownDeviceError: There is no such GPU.
        UnknownJobError: No process of this user is published under that pid.
    """
    with connect(source) as client:
        return client.send(GetBreakdown(device=devices.sendable(device))).breakdown


def holders(device: object = None, *, source: int | None = None) -> Results[Holder]:
    """Finds the names that hold a GPU's memory, by searching Python's heap for up to 5 s.

    Args:
        device: An index, "cuda:0", a `torch.device`, a UUID or one of `devices()`. By default the current GPU, or with
            a `source` the first that it uses.
        source: A published process's pid, to ask in place of this process.

    Returns:
        Each name with its bytes and the code that would free them, largest first. They add up to the allocated bytes.

    Raises:
        UnknownDeviceError: There is no such GPU.
        UnknownJobError: No process of this user is published under that pid.
        UnavailableError: The allocator in use keeps no statistics.
    """
    with connect(source) as client:
        return client.send(FindHolders(device=devices.sendable(device)))


def release_tracebacks(*, source: int | None = None) -> int:
    """Forgets the last exception wherever Python and IPython keep it, and so the tensors in its frames.

    Args:
        source: A published process's pid, to ask in place of this process.

    Returns:
        The GPU bytes that this freed.

    Raises:
        UnknownJobError: No process of this user is published under that pid.
        ReadOnlyError: The process was published read-only.
    """
    with connect(source) as client:
        return client.send(Release(what="tracebacks"))


def release_outputs(*, source: int | None = None) -> int:
    """Forgets IPython's `Out`, `_` and `_7`, and so the tensors that cells have shown.

    Args:
        source: A published process's pid, to ask in place of this process.

    Returns:
        The GPU bytes that this freed.

    Raises:
        UnknownJobError: No process of this user is published under that pid.
        ReadOnlyError: The process was published read-only.
    """
    with connect(source) as client:
        return client.send(Release(what="outputs"))


def release_cublas_workspaces(*, source: int | None = None) -> int:
    """Frees the workspaces that torch keeps for cuBLAS. The next matmul makes a new one.

    Args:
        source: A published process's pid, to ask in place of this process.

    Returns:
        The GPU bytes that this freed.

    Raises:
        UnavailableError: A CUDA graph may be alive, or other code is running and may use a workspace.
        UnknownJobError: No process of this user is published under that pid.
        ReadOnlyError: The process was published read-only.
    """
    with connect(source) as client:
        return client.send(Release(what="cublas_workspaces"))


def last_oom(*, source: PathLike | int | None = None) -> OomReport | None:
    """Explains the last out-of-memory error: what filled the GPU, and what to do.

    One that was caught is known only if the sampler was running. The first call for an OOM searches the heap, for about
    a second. It tells most while the error still has its frames, as inside the `except` block or after a failed cell.

    Args:
        source: A published process's pid or a recording's path, to ask in place of this process.

    Returns:
        Its cause, the memory at that moment and what would help, or `None` if there has been none.

    Raises:
        SamplerNotRunningError: The sampler is not running here, and no OOM is known without it.
        UnavailableError: The allocator in use does not report OOMs, or could not be read at the time.
        UnknownJobError: No process of this user is published under that pid.
        FileAccessError: The recording is missing or cannot be read.
        FileFormatError: The file is no recording, or is damaged.
    """
    with connect_or_open(source) as client:
        found = client.send(GetLastOom())
    if found is None:
        return None
    report = OomReport(**vars(found))
    object.__setattr__(report, "_source", source)
    return report


def findings(*, source: PathLike | int | None = None) -> Results[Finding]:
    """Lists what the Overview tab warns of now, such as memory that keeps climbing.

    Args:
        source: A published process's pid or a recording's path, to ask in place of this process.

    Returns:
        Each finding with its evidence and advice. A healthy run has none.

    Raises:
        SamplerNotRunningError: Neither `start()` nor a dashboard is running the sampler here.
        UnknownJobError: No process of this user is published under that pid.
        FileAccessError: The recording is missing or cannot be read.
        FileFormatError: The file is no recording, or is damaged.
    """
    with connect_or_open(source) as client:
        present = client.parts()
    if found := [*(parts.get(present, "findings") or []), *filter(None, [parts.get(present, "idle_finding")])]:
        return Results(found)
    if (breakdown := parts.get(present, "time_breakdown")) and breakdown.advice:
        return Results(note=f"There is no warning, but time_breakdown() has advice. {breakdown.verdict}")
    return Results(note="Nothing looks wrong. A finding takes at least 8 s of watching.")
