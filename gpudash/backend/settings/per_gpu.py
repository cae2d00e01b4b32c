"""Settings that torch keeps for each GPU. One value stands for all the GPUs in use, and reads as their lowest."""

from collections.abc import Callable
from typing import Any

from gpudash.backend.settings import allocator_options
from gpudash.backend.settings.spec import Access, Restore
from gpudash.backend.torch import memory, torch_access
from gpudash.backend.torch.custom_pools import custom_pools
from gpudash.model import forks, threads

_has_been_set: set[int] = set()
"""The GPUs whose memory fraction gpudash has set."""
forks.in_child(_has_been_set.clear)


def _gpus() -> list[int]:
    return torch_access.used_devices() or [torch_access.load().cuda.current_device()]


def _for_each_gpu(
    get: Callable[[int], Any], put: Callable[[int, Any], None], line: str, usual_note: Callable[[], str | None]
) -> dict[str, Any]:
    """The fields of a row."""

    def is_mixed() -> bool:
        return torch_access.cuda_started() and not memory.why_no_blocks() and len(set(map(get, _gpus()))) > 1

    def note() -> str | None:
        if not is_mixed():
            return usual_note()
        each = ", ".join(f"{get(index):g} on cuda:{index}" for index in _gpus())
        return f"The GPUs differ: {each}. A change sets them all."

    def write_each(values: dict[int, Any]) -> None:
        for index, value in values.items():
            put(index, value)

    def keep() -> Restore:
        kept = {index: get(index) for index in range(torch_access.device_count())}
        return lambda: write_each({index: value for index, value in kept.items() if get(index) != value})

    def code(value: object, _: object) -> str:
        each = {index: round(get(index), 6) for index in _gpus()} if torch_access.cuda_started() else {0: value}
        return "; ".join(line.format(value=own, index=index) for index, own in each.items())

    access = Access(
        lambda _: round(min(map(get, _gpus())), 6),
        lambda _, value: write_each(dict.fromkeys(_gpus(), value)),
        code,
        keep,
    )
    return {"access": access, "note": note, "is_mixed": is_mixed, "needs_cuda": True, "choices": ()}


def memory_fraction(index: int) -> float:
    # On an older torch, asking makes a context. So does setting it there, so after that it is safe to ask.
    if index not in _has_been_set and not torch_access.has_context(index):
        return float(allocator_options.from_environment().get("per_process_memory_fraction", 1))
    with torch_access.on_device(index):
        return float(custom_pools.call(torch_access.load().cuda.get_per_process_memory_fraction, index))


def _set_fraction(index: int, fraction: float) -> None:
    if threads.current() and not torch_access.has_context(index):
        raise RuntimeError("this process has not used a GPU yet, and it would get a context on one that it may not use")
    with torch_access.on_device(index):
        custom_pools.call(torch_access.load().cuda.set_per_process_memory_fraction, fraction, index)
    _has_been_set.add(index)


def cufft_plans(index: int) -> Any:
    """Needs CUDA started. Indexing torch's `cufft_plan_cache` asks NVML for the count, and NVML can hang."""
    return torch_access.load().backends.cuda.cuFFTPlanCache(index)


def _cufft_plan_count() -> int:
    return sum(int(cufft_plans(index).size) for index in torch_access.used_devices())


def _cufft_note() -> str | None:
    count = _cufft_plan_count()
    return f"Plans cached now: {count:,}." if count else None


def clear_cufft_plans() -> int:
    """Gives how many there were."""
    count = _cufft_plan_count()
    for index in torch_access.used_devices():
        cufft_plans(index).clear()
    return count


MEMORY_FRACTION = _for_each_gpu(
    memory_fraction,
    _set_fraction,
    "torch.cuda.set_per_process_memory_fraction({value}, {index})",
    lambda: None,
)
CUFFT_PLAN_LIMIT = _for_each_gpu(
    lambda index: cufft_plans(index).max_size,
    lambda index, size: setattr(cufft_plans(index), "max_size", size),
    "torch.backends.cuda.cufft_plan_cache[{index}].max_size = {value}",
    _cufft_note,
)
