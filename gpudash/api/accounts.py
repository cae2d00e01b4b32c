"""Where the memory went, and getting it back. `source` is a published process's pid, to ask in place of this one."""

import contextlib
import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from gpudash.api.asking import ask, checked
from gpudash.api.paths import PathLike, is_pid
from gpudash.api.sampling import open_recording
from gpudash.backend import devices, main_thread, memory, torch_access
from gpudash.holdings import release
from gpudash.holdings.scan import scan
from gpudash.live import lifecycle
from gpudash.live.accounting import take_breakdown
from gpudash.live.local import LocalSource
from gpudash.model import accounts
from gpudash.model.accounts import Breakdown, Finding, Holder
from gpudash.model.errors import SamplerNotRunningError, UnavailableError
from gpudash.model.gpu import Device
from gpudash.model.result import Results
from gpudash.remote.attachment import attach

if TYPE_CHECKING:
    from gpudash.api.snapshot import Snapshot


@dataclass(frozen=True, kw_only=True, repr=False)
class OomReport(accounts.OomReport):
    """An OOM as it was at the moment of failure."""

    __slots__ = ("_source",)  # outside `vars`, and so no field

    def snapshot(self) -> "Snapshot":
        """The allocator at that moment, with its history if `record_allocations` was on."""
        from gpudash.api.snapshots import from_packed  # noqa: PLC0415

        source = self._source  # type: ignore[attr-defined]
        if source is None:
            lifecycle.require()
        with contextlib.closing(LocalSource() if source is None else _open(source)) as opened:
            return from_packed(opened.run({"do": "oom_snapshot", "time": self.time}) or b"", "At the OOM")


def _open(source: object) -> Any:
    return attach(source, briefly=True) if is_pid(source) else open_recording(source)


def _sendable(device: object) -> object:
    if isinstance(device, Device):
        return device.uuid
    if isinstance(device, numbers.Integral) and not isinstance(device, bool):
        return int(device)
    return None if device is None else str(device)


def breakdown(device: object = None, *, source: int | None = None) -> Breakdown:
    """The driver's figure for a GPU, in parts that add up. Does not start CUDA."""
    if source is None:
        return take_breakdown(devices.resolve(device))
    return checked(Breakdown, ask(source, {"do": "breakdown", "device": _sendable(device)})["breakdown"])


def holders(device: object = None, *, source: int | None = None) -> Results[Holder]:
    """The names that hold a GPU's memory, largest first. They add up to its allocated bytes."""
    if source is None:
        return scan(devices.resolve_for_cuda(device)).holders
    answer = ask(source, {"do": "holders", "device": _sendable(device)})
    return Results((checked(Holder, each) for each in answer["items"]), answer["note"])


def _release(what: str, here: Callable[[], int], source: int | None) -> int:
    return here() if source is None else int(ask(source, {"do": "release", "what": what}))


def release_tracebacks(*, source: int | None = None) -> int:
    """Forgets the last exception wherever Python and IPython keep it. Gives the GPU bytes that this freed."""
    return _release("tracebacks", release.tracebacks, source)


def release_outputs(*, source: int | None = None) -> int:
    """Forgets IPython's `Out`, `_` and `_7`. Gives the GPU bytes that this freed."""
    return _release("outputs", release.outputs, source)


def release_cublas_workspaces(*, source: int | None = None) -> int:
    """Gives the bytes freed. Refused while a CUDA graph may be alive, and from any thread but the main one."""
    return _release(
        "cublas_workspaces", lambda: release.cublas_workspaces(lambda: not main_thread.is_current()), source
    )


def _last_oom_here() -> accounts.OomReport | None:
    if (sampler := lifecycle.current()) is None:
        raise SamplerNotRunningError(
            "OOMs are noted only while the sampler runs. Call gpudash.start() or show(), and run the code again."
        )
    report = sampler.ooms.report_with_holders()
    if torch_access.cuda_started() and memory.why_not_native():
        raise UnavailableError(f"The {memory.backend_name()} allocator does not report its OOMs.")
    if reason := sampler.ooms.why_unexplained:
        raise UnavailableError(f"The last OOM has no report: {reason}.")
    return report


def _part(source: object, name: str) -> Any:
    with contextlib.closing(_open(source)) as opened:
        return opened.update_since(None).parts.get(name)


def last_oom(*, source: PathLike | int | None = None) -> OomReport | None:
    """The last OOM since the sampler started, caught or not. `source` can also be a recording's path."""
    if source is None:
        found = _last_oom_here()
    else:
        plain = ask(source, {"do": "oom"}) if is_pid(source) else _part(source, "oom")
        found = None if plain is None else checked(accounts.OomReport, plain)
    if found is None:
        return None
    report = OomReport(**vars(found))
    object.__setattr__(report, "_source", source)
    return report


def findings(*, source: PathLike | int | None = None) -> Results[Finding]:
    """What the Overview warns of now. `source` can also be a recording's path."""
    if source is None:
        found = lifecycle.require().history.parts().get("findings", [])
    else:
        found = list(checked(tuple[Finding, ...], _part(source, "findings") or []))
    return Results(found, None if found else "Nothing looks wrong. A finding takes at least 8 s of watching.")
