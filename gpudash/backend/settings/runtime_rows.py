"""The settings of determinism, memory, debugging and the CPU."""

import sys
from types import ModuleType
from typing import Any

from gpudash.backend.settings import allocator_options
from gpudash.backend.settings.per_gpu import CUFFT_PLAN_LIMIT, MEMORY_FRACTION
from gpudash.backend.settings.spec import Access, Domain, Spec, attribute, functions
from gpudash.backend.torch import features, memory

_LEVELS = ("off", "warn", "error")
_SPARSE_CHECKS = "sparse.check_sparse_tensor_invariants"


def _levels(getter: str, setter: str) -> Access:
    return functions(getter, setter, _LEVELS.__getitem__, _LEVELS.index)


def _allocator_option(name: str, **fields: Any) -> Spec:
    return Spec(
        key=f"allocator.{name}",
        group="Allocator",
        default=allocator_options.DEFAULTS[name],
        access=Access(
            lambda _: allocator_options.read(name),
            lambda _, value: allocator_options.write(name, value),
            lambda value, values: allocator_options.code(
                name, {each: values[f"allocator.{each}"] for each in allocator_options.DEFAULTS} | {name: value}
            ),
        ),
        needs_cuda_build=True,
        why_absent=lambda: allocator_options.why_absent(name),
        note=allocator_options.stale_note,
        **fields,
    )


def _split_sizes(least: int) -> Domain:
    return Domain(f"0, or a whole number from {least} up", lambda number: number == 0 or least <= number < 2**31)


def _quantized_engines(torch: ModuleType) -> dict[str, Any]:
    engines = tuple(sorted(set(torch.backends.quantized.supported_engines) - {"none"}))
    return {"choices": engines, "default": "x86" if "x86" in engines else "qnnpack"}


def _set_sparse_checks(torch: ModuleType, is_on: bool) -> None:
    checks = torch.sparse.check_sparse_tensor_invariants
    (checks.enable if is_on else checks.disable)()


ROWS = (
    Spec(
        key="cufft.plan_cache_max_size",
        group="cuSOLVER and cuFFT",
        label="cuFFT plan cache limit",
        help="How many FFT plans each GPU keeps. Planning is slow, and plans take GPU memory outside the allocator.",
        default=4096,
        **CUFFT_PLAN_LIMIT,
    ),
    Spec(
        key="deterministic_algorithms",
        group="Determinism",
        label="Deterministic algorithms",
        help="Prefers repeatable kernels everywhere, and warns or raises where an operator has none.",
        default="off",
        # Not use_deterministic_algorithms(), which imports all of Inductor.
        access=_levels("get_deterministic_debug_mode", "set_deterministic_debug_mode"),
        choices=_LEVELS,
        is_common=True,
        recompiles=True,
        between_steps=True,  # it steers the choice of attention backend
        risk=lambda mode, _: "Any operator without a deterministic kernel will raise." if mode == "error" else None,
    ),
    Spec(
        key="fill_uninitialized_memory",
        group="Determinism",
        label="Fill uninitialized memory",
        help="With deterministic algorithms on, torch.empty gives NaN, at the cost of a kernel.",
        default=True,
        access=attribute("utils.deterministic.fill_uninitialized_memory"),
    ),
    _allocator_option(
        "expandable_segments",
        label="Expandable segments",
        help="New segments grow and shrink by pages, which nearly ends fragmentation. Sharing tensors between "
        "processes then needs a recent Linux.",
        why_refused=lambda is_on: allocator_options.why_not_expandable() if is_on else None,
        risk=lambda is_on, _: allocator_options.expandable_risk() if is_on else None,
        is_common=True,
    ),
    _allocator_option(
        "max_split_size_mb",
        label="Largest block to split, MiB",
        help="Larger blocks are kept whole, which fragments less and calls cudaMalloc more. 0 is no limit.",
        choices=(),
        domain=_split_sizes(20),
        fit_to_machine=lambda _: {"domain": _split_sizes(allocator_options.large_segment_mib())},
    ),
    _allocator_option(
        "garbage_collection_threshold",
        label="Collection threshold",
        help="With a memory fraction set, old cached blocks are freed past this share of it. 0 is off.",
        choices=(),
        domain=Domain("a number from 0 to below 1", lambda number: 0 <= number < 1),
    ),
    _allocator_option(
        "roundup_power2_divisions",
        label="Sizes per power of two",
        help="Rounds requests up to this many sizes per doubling: blocks are reused more, and waste more. 0 is off.",
        choices=(),
        domain=Domain(
            "0, or a power of two up to 128", lambda number: number in (0, *(2**power for power in range(8)))
        ),
    ),
    _allocator_option(
        "release_lock_on_cudamalloc",
        label="Unlock during cudaMalloc",
        help="Lets other threads use the cache while one waits for the driver.",
    ),
    _allocator_option(
        "graph_capture_record_stream_reuse",
        label="Reuse blocks during a capture",
        help="Reuses blocks that other streams have finished with while a graph is captured: smaller pools. "
        "Experimental.",
        feature=features.GRAPH_STREAM_REUSE,
    ),
    _allocator_option(
        "pinned_use_cuda_host_register",
        label="Pin by registering",
        help="Pins host memory that malloc gave, which holds the driver's lock for less time than cudaHostAlloc.",
    ),
    _allocator_option(
        "pinned_num_register_threads",
        label="Threads that pin",
        help="When pinning by registering, this many threads map the pages. More are faster for large buffers.",
        choices=(),
        domain=Domain("a power of two up to 128", lambda number: number in (2**power for power in range(8))),
    ),
    Spec(
        key="allocator.memory_fraction",
        group="Allocator",
        label="Memory fraction",
        help="The share of each GPU in use that the allocator may reserve. Past it, allocations fail.",
        default=1.0,
        domain=Domain("a number above 0, up to 1", lambda number: 0 < number <= 1),
        is_common=True,
        why_absent=memory.why_no_blocks,
        risk=lambda share, _: None if share == 1 else "Any allocation past that share will raise OutOfMemoryError.",
        **MEMORY_FRACTION,
    ),
    Spec(
        key="debug.sync",
        group="Debugging",
        label="Report synchronizations",
        help="Warns or raises where the host waits for the GPU, as in .item(). It does not catch every wait.",
        default="off",
        # The public getter and setter start CUDA.
        access=_levels("_C._cuda_get_sync_debug_mode", "_C._cuda_set_sync_debug_mode")._replace(
            code=lambda level, _: f"torch.cuda.set_sync_debug_mode({_LEVELS.index(level)})"
        ),
        choices=_LEVELS,
        needs_cuda_build=True,
        risk=lambda mode, _: "Any wait for the GPU, such as printing a loss, will raise." if mode == "error" else None,
    ),
    Spec(
        key="debug.anomaly_detection",
        group="Debugging",
        label="Anomaly detection",
        help="A backward pass that makes NaN raises, with the forward line to blame. Training is several times slower.",
        default=False,
        access=functions("is_anomaly_enabled", "set_anomaly_enabled")._replace(
            write=lambda torch, is_on: torch.set_anomaly_enabled(is_on, torch.is_anomaly_check_nan_enabled())
        ),
        between_steps=True,
        risk=lambda is_on, _: (
            "A NaN in a backward pass will raise, also one that a GradScaler expects." if is_on else None
        ),
    ),
    Spec(
        key="debug.sparse_invariants",
        group="Debugging",
        label="Check sparse tensors",
        help="Checks the indices of each new sparse tensor: slower, and a bad one raises in place of crashing later.",
        default=False,
        access=Access(
            lambda torch: bool(torch.sparse.check_sparse_tensor_invariants.is_enabled()),
            _set_sparse_checks,
            lambda is_on, _: f"torch.{_SPARSE_CHECKS}.{'enable' if is_on else 'disable'}()",
        ),
    ),
    Spec(
        key="debug.vmap_fallback_warnings",
        group="Debugging",
        label="vmap fallback warnings",
        help="Warns where the legacy vmap loops over an operator that has no batched kernel.",
        default=False,
        access=functions(
            "_C._debug_only_are_vmap_fallback_warnings_enabled", "_C._debug_only_display_vmap_fallback_warnings"
        ),
    ),
    Spec(
        key="cpu.flush_denormal",
        group="CPU",
        label="Flush denormals",
        help="Treats the tiniest floats as 0, which can be much faster. It holds for one thread, and for its Python "
        "and numpy too.",
        default=False,
        access=Access(
            lambda _: sys.float_info.min / 2 == 0,  # torch has no getter
            lambda torch, is_on: torch.set_flush_denormal(is_on),
            lambda is_on, _: f"torch.set_flush_denormal({is_on})",
        ),
        is_per_thread=True,
    ),
    Spec(
        key="cpu.quantized_engine",
        group="CPU",
        label="Quantized engine",
        help="Whose kernels run quantized models. Set it before weights are packed.",
        default="x86",
        access=attribute("backends.quantized.engine"),
        choices=("fbgemm", "onednn", "qnnpack", "x86"),
        fit_to_machine=_quantized_engines,
    ),
    Spec(
        key="onednn.enabled",
        group="CPU",
        label="Use oneDNN",
        help="Off, convolutions and half-precision matmuls on the CPU use torch's own, usually slower, kernels.",
        default=True,
        access=attribute("backends.mkldnn.enabled"),
        between_steps=True,
    ),
    Spec(
        key="onednn.deterministic",
        group="CPU",
        label="Deterministic oneDNN",
        help="Uses only oneDNN kernels that give the same result every run. Can be slower.",
        default=False,
        access=attribute("backends.mkldnn.deterministic"),
    ),
)
