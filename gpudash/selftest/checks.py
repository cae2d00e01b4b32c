"""The checks. Each needs a process that has not started CUDA. It gives what it saw, or raises with what is wrong."""

import contextlib
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from gpudash.analysis import breakdown
from gpudash.api.profiling import profile
from gpudash.backend import devices, diagnosis, telemetry
from gpudash.backend.drivers.selected import driver
from gpudash.backend.torch import streams, torch_access
from gpudash.model import clock
from gpudash.model.errors import UnavailableError, first_line
from gpudash.model.units import MIB, format_bytes, format_change
from gpudash.sampling import lifecycle
from gpudash.sampling.sampler import Sampler

_TEST_BYTES = 128 * MIB
_WATCH_SECONDS = 2.5  # every job of the sampler runs in that time
_BUSY_CYCLES = 1_000_000_000  # about half a second
_REPEATS = 41
# Each is about ten times what the sampler's rates were chosen for.
_BUDGET_SECONDS = {"allocator": 0.002, "stream query": 0.001, "NVML": 0.25}


@dataclass(frozen=True)
class Target:
    """The GPU to check."""

    index: int
    may_fill: bool = False
    """Whether a check may take all the GPU's free memory for a moment."""


class Outcome(NamedTuple):
    """The result of one check, with what it saw."""

    check: str
    result: Literal["passed", "failed", "not checked"]
    detail: str


class _BrokenError(Exception):
    """An assumption does not hold here."""


class _NotCheckedError(Exception):
    """This machine cannot show whether it holds."""


def _expect(holds: object, otherwise: str) -> None:
    if not holds:
        raise _BrokenError(otherwise)


def _need_nvidias_driver() -> None:
    if diagnosis.is_rocm():
        raise _NotCheckedError("This torch is built for ROCm, where gpudash does not call the driver.")


def is_simulated(gpu_name: str) -> bool:
    return "Simulated GPU" in gpu_name


def _use(target: Target) -> Any:
    """Makes the GPU current, with a context. Gives torch."""
    torch = torch_access.load()
    torch.cuda.set_device(target.index)
    torch.ones(1, device="cuda")
    return torch


def _block(size: int) -> Any:
    torch = torch_access.load()
    return torch.empty(size, dtype=torch.uint8, device="cuda")


@contextlib.contextmanager
def _watching() -> Iterator[Sampler]:
    try:
        yield lifecycle.hold(_watching)
    finally:
        lifecycle.stop()


def contexts(target: Target) -> str:
    _need_nvidias_driver()
    torch_access.load()
    with _watching():
        clock.sleep(_WATCH_SECONDS / 2)
        _expect(not driver.has_started(), "Watching started CUDA, so a forked child could not use it.")
        torch_access.start_cuda()
        torch_access.device_properties()
        driver.has_virtual_memory(target.index)
        clock.sleep(_WATCH_SECONDS)
        _expect(not torch_access.used_devices(), f"Watching made a context on {torch_access.used_devices()}.")
        torch_access.load().cuda.set_device(target.index)
        clock.sleep(_WATCH_SECONDS / 2)
        _use(target).cuda.Stream()
        clock.sleep(_WATCH_SECONDS)
        used = torch_access.used_devices()
    _expect(used == [target.index], f"The job used GPU {target.index}, and there are contexts on {used}.")
    others = torch_access.device_count() - 1
    return "Watching starts nothing and makes no context." + " There is no second GPU to try." * (not others)


def graph_capture(target: Target) -> str:
    _need_nvidias_driver()
    torch = _use(target)
    tensor, capturing = torch.ones(8, device="cuda"), torch.cuda.Stream()
    handles = list(streams.torch_streams(target.index))
    try:
        with ThreadPoolExecutor(1) as sampler, torch.cuda.graph(torch.cuda.CUDAGraph(), stream=capturing):
            tensor.mul(2)
            answered = sampler.submit(lambda: driver.stream_probe(target.index).poll(handles)).result()
            sampler.submit(torch_access.memory_snapshot, with_history=False).result()
            tensor.mul(2)
    except RuntimeError as error:
        raise _BrokenError(f"Sampling from another thread ruined a capture: {first_line(error)}") from None
    _expect(capturing.cuda_stream not in answered, "The driver did not say that the stream was being captured.")
    return f"A capture survived queries of {len(answered)} other streams."


def stream_queries(target: Target) -> str:
    _need_nvidias_driver()
    torch = _use(target)
    busy, idle = torch.cuda.Stream(), torch.cuda.Stream(priority=-1)
    handles = [busy.cuda_stream, idle.cuda_stream]
    _expect(set(handles) <= streams.torch_streams(target.index).keys(), "Torch's pool of streams is not as expected.")
    with ThreadPoolExecutor(1) as sampler:
        probe = sampler.submit(driver.stream_probe, target.index).result()
        with torch.cuda.stream(busy):
            torch_access.keep_stream_busy(_BUSY_CYCLES)
        during = sampler.submit(probe.poll, handles).result()
        busy.synchronize()
        after = sampler.submit(probe.poll, handles).result()
    _expect(
        list(during.values()) == [True, False], "A query did not tell a busy stream from an idle one, or it waited."
    )
    _expect(list(after.values()) == [False, False], "A stream read as busy after its work was done.")
    return "A query tells a busy stream from an idle one, without waiting for its work."


def nvml_against_torch(target: Target) -> str:
    _need_nvidias_driver()
    torch, device = _use(target), devices.resolve(target.index)
    if problem := driver.inventory().problem:
        raise _NotCheckedError(f"There are no figures to compare: {problem}.")
    _expect(device.nvml_index is not None, f"NVML lists no GPU with the UUID that CUDA gives, {device.uuid}.")
    before = telemetry.read(device).used_bytes
    kept = _block(_TEST_BYTES)
    seen = breakdown.driver_view(telemetry.read(device), has_context=True)
    free, total = torch.cuda.mem_get_info()
    if before is None or isinstance(seen.used, str):
        raise _NotCheckedError(f"NVML gives no memory figures: {seen.used}.")
    both = f"NVML has {format_bytes(seen.used)} in use and CUDA {format_bytes(total - free)}"
    rise = f"A tensor of {format_bytes(kept.numel())} changed NVML's figure by {format_change(seen.used - before)}"
    _expect(abs(seen.used - before - kept.numel()) < kept.numel() / 4, f"{rise}. {both}. Is another job growing?")
    split = breakdown.split_outside(torch.cuda.memory_reserved(), seen)
    if isinstance(split, str):
        return f"{both}. This process's share is not known: {split}."
    return f"{both}. The context takes {format_bytes(split.own)}, and no process owns {format_bytes(split.unowned)}."


def _cause_of(sampler: Sampler, size: int) -> str:
    try:
        _block(size)
    except torch_access.load().OutOfMemoryError:
        report = sampler.ooms.report()
        return report.cause if report and report.requested_bytes >= size else "nothing"
    return "no OOM"


def oom_causes(target: Target) -> str:
    with _watching() as sampler:
        torch = _use(target)
        total = torch.cuda.get_device_properties(target.index).total_memory
        torch.cuda.set_per_process_memory_fraction(_TEST_BYTES / 2 / total)
        found = {"memory_fraction": _cause_of(sampler, _TEST_BYTES)}
        torch.cuda.set_per_process_memory_fraction(1.0)
        found["capacity"] = _cause_of(sampler, 2 * total)
        for wanted, cause in found.items():
            _expect(cause == wanted, f"An OOM whose cause was {wanted} was put down to {cause}.")
        if not target.may_fill:
            return "A memory fraction and too large a tensor are told apart. --fill-memory also tries a full GPU."
        kept = _block(torch.cuda.mem_get_info()[0] - _TEST_BYTES)
        cause = _cause_of(sampler, _TEST_BYTES + 8 * MIB)
        others = breakdown.others_share(telemetry.read(devices.resolve(target.index)))
        _expect(cause == "capacity" or (others and cause == "other_processes"), f"A full GPU was put down to {cause}.")
        return (
            f"A memory fraction, too large a tensor and a GPU filled with {format_bytes(kept.numel())} are told apart."
        )


def kernel_capture(target: Target) -> str:
    torch = _use(target)
    with profile() as trace:
        for _ in range(3):
            torch.ones(8, device="cuda")
    count = sum(each.runs for each in trace.kernels())
    if not count and is_simulated(torch_access.device_properties()[target.index].name):
        raise _NotCheckedError("The simulator runs no kernels, so a capture has none.")
    _expect(count >= 3, f"Three kernels ran, and the capture has {count}. CUPTI may not support this GPU or driver.")
    return f"A capture of three kernels has {count}."


def _median_seconds(call: Callable[[], object], repeats: int = _REPEATS) -> float:
    def once() -> float:
        started = time.perf_counter()
        call()
        return time.perf_counter() - started

    return statistics.median(once() for _ in range(repeats))


def sample_cost(target: Target) -> str:
    _need_nvidias_driver()
    torch, device = _use(target), devices.resolve(target.index)
    handle, probe = torch.cuda.Stream().cuda_stream, driver.stream_probe(target.index)
    seconds = {
        "allocator": _median_seconds(lambda: torch_access.memory_stats(target.index)),
        "stream query": _median_seconds(lambda: probe.poll([handle])),
    }
    if device.nvml_index is not None:
        seconds["NVML"] = _median_seconds(lambda: telemetry.read(device), repeats=5)
    figures = ", ".join(f"{name} {1e6 * each:,.0f} µs" for name, each in seconds.items())
    dear = [name for name, each in seconds.items() if each > _BUDGET_SECONDS[name]]
    _expect(not dear, f"Too slow for the sampler's rates: {', '.join(dear)}. Medians: {figures}.")
    return f"Medians: {figures}."


CHECKS: dict[str, Callable[[Target], str]] = {
    "contexts": contexts,
    "graph capture": graph_capture,
    "stream queries": stream_queries,
    "NVML against torch": nvml_against_torch,
    "OOM causes": oom_causes,
    "kernel capture": kernel_capture,
    "sample cost": sample_cost,
}


def run_check(name: str, target: Target) -> Outcome:
    try:
        return Outcome(name, "passed", CHECKS[name](target))
    except _NotCheckedError as reason:
        return Outcome(name, "not checked", str(reason))
    except (_BrokenError, UnavailableError) as error:
        return Outcome(name, "failed", str(error))
    except Exception as error:
        return Outcome(name, "failed", f"{type(error).__name__}: {first_line(error)}")
