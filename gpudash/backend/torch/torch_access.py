"""The way in to torch: whether it is imported and has started CUDA, and the calls that gpudash makes of it.

`loaded` never imports it, and `load` does. The private torch names that we use are here, in `dynamo` and `tensors`, and
in the tables of settings and of facts.
"""

import contextlib
import ctypes
import gc
import importlib
import re
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from gpudash.backend.torch import features
from gpudash.backend.torch.custom_pools import custom_pools
from gpudash.model import failures
from gpudash.model.errors import UnavailableError, first_line, warnings_ignored

_NOT_IMPORTED = "torch is not imported yet"
_CUDA_DEVICE_TYPE = 1
_HISTORY_SETTERS = ("_cuda_record_memory_history", "_cuda_record_memory_history_legacy")

_torch: ModuleType | None = None


def why_too_old(version: object) -> str | None:
    release = tuple(int(number) for number in re.findall(r"\d+", str(version))[:2])
    if release and release < features.OLDEST_TORCH:
        oldest = ".".join(map(str, features.OLDEST_TORCH))
        return f"torch {version} is older than {oldest}, the oldest that gpudash reads"
    return None


def imported() -> ModuleType | None:
    """Gives torch, of any age, unless it is not imported or another thread is still importing it."""
    module = sys.modules.get("torch")
    is_real = isinstance(module, ModuleType) and hasattr(module, "__version__")  # tests put mocks there
    return module if is_real and not getattr(getattr(module, "__spec__", None), "_initializing", False) else None


def loaded() -> ModuleType | None:
    """Gives torch, if it is imported and new enough to be read."""
    global _torch  # noqa: PLW0603 - the sampler asks many times a second
    if _torch is None and (module := imported()) and not why_too_old(module.__version__):
        _torch = module
    return _torch


def why_not_loaded() -> str:
    module = imported()
    return (module and why_too_old(module.__version__)) or _NOT_IMPORTED


def load() -> ModuleType:
    """Imports torch, which fixes the allocator backend. For what the user asked for, not for watching."""
    if torch := loaded():
        return torch
    try:
        torch = importlib.import_module("torch")
    except (ImportError, OSError) as error:
        raise UnavailableError(f"torch cannot be imported: {error}") from error
    if reason := why_too_old(torch.__version__):
        raise UnavailableError(f"This cannot be done: {reason}.")
    return torch


def is_loaded() -> bool:
    return loaded() is not None


def import_torch() -> None:
    """The same as `load`, for code outside the backend, which never holds the torch module."""
    load()


def is_cuda_build() -> bool:
    """Imports torch."""
    return bool(load().backends.cuda.is_built())


def lacks(feature: features.Feature) -> str | None:
    """Why this torch does not have the feature, or `None` if it does."""
    return feature.why_missing(load())


def is_rocm() -> bool:
    torch = loaded()
    return bool(torch and torch.version.hip)


def why_cuda_is_off() -> str | None:
    """Gives the reason why CUDA has not started, or `None` once it has.

    Until then, nearly any call would start it or freeze its options.
    """
    torch = loaded()
    if torch is None:
        return why_not_loaded()
    if torch.cuda.is_initialized():
        return None
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} was built without CUDA"
    return "this process has not used CUDA yet"


def cuda_started() -> bool:
    return why_cuda_is_off() is None


def start_cuda() -> None:
    """Starts CUDA, which is done only when the user asks. It makes no context."""
    try:
        load().cuda.init()
    except (RuntimeError, AssertionError, ValueError) as error:  # the last is for a malformed allocator option
        raise UnavailableError(f"CUDA cannot start: {first_line(error)}") from None


def has_context(index: int) -> bool:
    return cuda_started() and bool(load()._C._cuda_hasPrimaryContext(index))


def device_count() -> int:
    """Needs CUDA started. The public call asks NVML, and NVML can hang."""
    return int(load()._C._cuda_getDeviceCount())


def used_devices() -> list[int]:
    """Gives the indices of the devices that have a context."""
    return list(filter(has_context, range(device_count()))) if cuda_started() else []


def current_device_if_used() -> int | None:
    """Gives the calling thread's current device, if that has a context."""
    index = int(load()._C._cuda_getDevice()) if cuda_started() else None
    return index if index is not None and has_context(index) else None


@contextlib.contextmanager
def on_device(index: int) -> Iterator[None]:
    """Makes a device current inside the block.

    Going back makes no context, even for a new thread, which starts on device 0.
    """
    before = load().cuda._exchange_device(index)
    try:
        yield
    finally:
        load().cuda._maybe_exchange_device(before)


def graph_classes() -> list[Any]:
    torch = load()
    return [graph for graph in (torch.cuda.CUDAGraph, getattr(torch.accelerator, "Graph", None)) if graph]


def attach_oom_observer(observer: Callable[[int, int, int, int], None]) -> None:
    load()._C._cuda_attach_out_of_memory_observer(observer)


def clear_cublas_workspaces() -> None:
    custom_pools.call(load()._C._cuda_clearCublasWorkspaces)


def allocator_settings_setter() -> str:
    """Names the function in `torch._C` that sets the allocator's options."""
    is_older = lacks(features.SHARED_ALLOCATOR_SETTINGS)
    return "_cuda_cudaCachingAllocator_set_allocator_settings" if is_older else "_accelerator_setAllocatorSettings"


def set_allocator_settings(text: str) -> None:
    getattr(load()._C, allocator_settings_setter())(text)


def device_properties() -> list[Any]:
    """Needs CUDA started."""
    return [load().cuda._get_device_properties(index) for index in range(device_count())]


def total_memory(index: int) -> int:
    """Gives a device's memory in bytes. CUDA must have started."""
    return int(device_properties()[index].total_memory)


def memory_stats(index: int) -> dict[str, Any]:
    """Needs CUDA started. What `memory_stats_as_nested_dict` gives, without parsing the device each time."""
    stats: dict[str, Any] = custom_pools.call(load()._C._cuda_memoryStats, index)
    return stats


def memory_history_is_on() -> bool:
    """Needs CUDA started, or it segfaults, and the native allocator."""
    return bool(custom_pools.call(load()._C._cuda_isHistoryEnabled))


def memory_snapshot(*, with_history: bool) -> dict[str, Any]:
    """Needs CUDA started and the native allocator."""
    if with_history or lacks(features.SNAPSHOT_WITHOUT_HISTORY):
        snapshot = dict(custom_pools.call(load().cuda.memory._snapshot))
        return snapshot if with_history else snapshot | {"device_traces": [[] for _ in snapshot["device_traces"]]}
    # Torch drops a reference to each item of this tuple. Before Python 3.12, False has only some thousands, and
    # losing the last aborts the process: after five hours, at one snapshot a second.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(False))
    return dict(custom_pools.call(load()._C._cuda_memorySnapshot, (0, 0, False)))


def start_memory_history(entries: int) -> None:
    options: dict[str, object] = {}
    if not lacks(features.HISTORY_SKIPS_ACTIONS):
        options["skip_actions"] = ["snapshot"]  # or our own polling would push the entries out
    if not lacks(features.HISTORY_ANNOTATIONS):
        options["global_record_annotations"] = True  # this may not be the thread that trains
    record = load().cuda.memory._record_memory_history
    # The stacks of frees cost as much again as those of allocations, and nothing shows them.
    custom_pools.call(record, context="alloc", stacks="python", max_entries=entries, **options)


def stop_memory_history() -> None:
    load().cuda.memory._record_memory_history(None)


def _before_calls(owner: object, names: tuple[str, ...], hook: Callable[[], None]) -> Callable[[], None]:
    """Gives a function that removes the hook."""
    originals = {name: getattr(owner, name) for name in names}

    def hooked(original: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            hook()
            return original(*args, **kwargs)

        return call

    def remove() -> None:
        for name, original in originals.items():
            setattr(owner, name, original)

    for name, original in originals.items():
        setattr(owner, name, hooked(original))
    return remove


def before_memory_history_changes(hook: Callable[[], None]) -> Callable[[], None]:
    """Calls `hook` whenever the memory history is about to be turned on or off, since torch cannot say who is
    recording.

    It gives a function that removes the hook.
    """
    return _before_calls(load()._C, _HISTORY_SETTERS, hook)


def before_a_profiler_starts(hook: Callable[[], None]) -> Callable[[], None]:
    """A second profiler raises on torch 2.11, and on later ones cancels the first."""
    return _before_calls(load().autograd.profiler.profile, ("_prepare_trace",), hook)


def profiler_is_active() -> bool:
    """Gives whether a profiler runs on any thread.

    One that is warming up on a schedule sets no flag, and is found among the objects.
    """
    module = load().autograd.profiler
    found = (each for each in gc.get_referrers(module.profile) if type(each) is module.profile)
    return bool(module._is_profiler_enabled) or any(
        getattr(each, "entered", False) and each.kineto_results is None for each in found
    )


@contextlib.contextmanager
def unreported_synchronizations() -> Iterator[None]:
    natives = load()._C
    mode = natives._cuda_get_sync_debug_mode()
    if mode:
        natives._cuda_set_sync_debug_mode(0)
    try:
        yield
    finally:
        if mode:
            with warnings_ignored():
                natives._cuda_set_sync_debug_mode(mode)


def synchronize_used_devices() -> None:
    for index in used_devices():
        with unreported_synchronizations():
            load().cuda.synchronize(index)


def when_cuda_starts(hook: Callable[[], None]) -> bool:
    """Runs the hook before the first allocation, or now if that is past. `False` if torch is not far enough imported.

    It works while another thread is still importing torch, whose next line may be the first CUDA call.
    """
    cuda: Any = sys.modules.get("torch.cuda")
    if not hasattr(cuda, "_lazy_call") or why_too_old(getattr(sys.modules.get("torch.version"), "__version__", "")):
        return False

    def quietly() -> None:
        with failures.swallowed("running a hook as CUDA starts"):
            hook()

    if getattr(cuda._tls, "is_initializing", False):  # this thread holds the lock that queueing takes
        quietly()
    else:
        cuda._lazy_call(quietly)
    return True


def pool_stream_handle(index: int, level: int, slot: int) -> int | None:
    """The handle of one of torch's pooled streams, without advancing the round robin.

    `None` until the pool exists: torch 2.11 then raises, and later versions answer 0.
    """
    stream_id = 32 * slot + 2 * (level + 1) + 1
    try:
        with on_device(index):  # torch's first look at any stream makes a context on the thread's current device
            stream = load().cuda.Stream(stream_id=stream_id, device_index=index, device_type=_CUDA_DEVICE_TYPE)
            return int(stream.cuda_stream) or None
    except RuntimeError:
        return None


def keep_stream_busy(cycles: int) -> None:
    """Queues a kernel that spins, on the current stream."""
    load().cuda._sleep(cycles)


def default_device() -> str:
    """The public call makes a tensor there, and so a context."""
    chosen = getattr(load()._GLOBAL_DEVICE_CONTEXT, "device_context", None)
    return str(chosen.device) if chosen else "cpu"


def fp32_precision(backend: str, operation: str) -> str:
    return str(load()._C._get_fp32_precision_getter(backend, operation))


def set_fp32_precision(backend: str, operation: str, precision: str) -> None:
    load()._C._set_fp32_precision_setter(backend, operation, precision)


def backward_pass_reader() -> Callable[[], int]:
    """Gives a function that numbers the backward pass that its caller's thread is running, and gives -1 for none."""
    reader: Callable[[], int] = load()._C._current_graph_task_id
    return reader


def in_backward() -> bool:
    """Whether the calling thread is running a backward pass."""
    return backward_pass_reader()() != -1


def _top_saved_tensor_hooks() -> tuple[object, object] | None:
    """Gives the calling thread's innermost pack and unpack hooks. An older torch cannot tell, and gives `None`."""
    return (
        None if lacks(features.TOP_SAVED_TENSOR_HOOKS) else load()._C._autograd._top_saved_tensors_default_hooks(False)
    )


def can_add_saved_tensor_hooks() -> bool:
    return bool(load()._C._autograd._saved_tensors_hooks_is_enabled()) and _top_saved_tensor_hooks() is None


def push_saved_tensor_hooks(pack: Callable[[Any], Any], unpack: Callable[[Any], Any]) -> None:
    load()._C._autograd._push_saved_tensors_default_hooks(pack, unpack)


def pop_saved_tensor_hooks(unpack: Callable[[Any], Any]) -> bool:
    """Removes the innermost hooks if they are those with this unpack hook, and gives whether they were."""
    if (top := _top_saved_tensor_hooks()) and top[1] is not unpack:
        return False
    load()._C._autograd._pop_saved_tensors_default_hooks()
    return True


def before_saved_tensor_hooks_are_forbidden(hook: Callable[[], None]) -> Callable[[], None]:
    return _before_calls(load()._C._autograd, ("_saved_tensors_hooks_disable",), hook)
