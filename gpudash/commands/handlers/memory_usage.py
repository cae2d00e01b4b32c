"""Handles the questions of where the memory went, and the commands that get it back."""

from gpudash.backend import devices
from gpudash.backend.torch import memory, torch_access
from gpudash.backend.torch.allocation_history import allocation_history
from gpudash.commands.callers import Caller
from gpudash.commands.handlers.allocator import refuse_if_it_would_add_an_entry
from gpudash.commands.handlers.registry import handle
from gpudash.commands.table import FindHolders, GetBreakdown, GetLastOom, GetOomSnapshot, PolledBreakdown, Release
from gpudash.model.errors import SamplerNotRunningError, UnavailableError
from gpudash.model.memory_usage import Holder, OomDiagnosis
from gpudash.model.pacer import Pacer
from gpudash.model.result import Results
from gpudash.sampling import lifecycle
from gpudash.sampling.breakdown import take_breakdown

_breakdowns = Pacer(0.005, shortest_seconds=2.0)


@handle.register
def get_breakdown(command: GetBreakdown, caller: Caller) -> PolledBreakdown:
    why_no_snapshot = allocation_history.why_no_polling() if command.polled or command.read_only else None
    with _breakdowns.measuring():
        found = take_breakdown(devices.resolve(caller.device_or_default(command.device)), why_no_snapshot)
    return PolledBreakdown(found, round(_breakdowns.period_seconds))


@handle.register
def find_holders(command: FindHolders, caller: Caller) -> Results[Holder]:
    from gpudash.holdings.scan import scan  # noqa: PLC0415 - watching alone needs no numpy

    refuse_if_it_would_add_an_entry(command)
    return scan(devices.resolve_for_cuda(caller.device_or_default(command.device))).holders


@handle.register
def release_memory(command: Release, caller: Caller) -> int:
    from gpudash.holdings import release  # noqa: PLC0415

    if command.what == "cublas_workspaces":
        return release.cublas_workspaces(caller.other_code_is_running)
    return release.tracebacks() if command.what == "tracebacks" else release.outputs()


@handle.register
def get_last_oom(command: GetLastOom, _caller: Caller) -> OomDiagnosis | None:
    if (sampler := lifecycle.current()) is None:
        raise SamplerNotRunningError(
            "OOMs are noted only while the sampler runs. Call gpudash.start() or show(), and run the code again."
        )
    may_search = not (command.read_only and allocation_history.is_users())
    report = sampler.ooms.report_with_holders() if may_search else sampler.ooms.report()
    if torch_access.cuda_started() and memory.why_not_native():
        raise UnavailableError(f"The {memory.backend_name()} allocator does not report its OOMs.")
    if reason := sampler.ooms.why_unexplained:
        raise UnavailableError(f"The last OOM has no report: {reason}.")
    return report


@handle.register
def get_oom_snapshot(command: GetOomSnapshot, _caller: Caller) -> bytes:
    ooms = lifecycle.require().ooms
    ooms.report()
    if (snapshot := ooms.snapshot) is None or snapshot.time != command.time:
        raise UnavailableError("That OOM has no snapshot: a later one has replaced it, or too many came in a row.")
    return snapshot.tables.pack()
