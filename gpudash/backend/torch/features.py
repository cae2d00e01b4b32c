"""What an older torch lacks, in one table. Each is found by asking torch; the version is only for the message."""

import functools
import inspect
import operator
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType

OLDEST_TORCH = (2, 6)


@dataclass(frozen=True)
class Feature:
    """Something that only a newer torch has."""

    since: str
    """The first release of torch that has it."""
    probe: Callable[[ModuleType], object]
    """It must start nothing. If the feature is not there, it gives something false or raises `AttributeError`."""

    def why_missing(self, torch: ModuleType) -> str | None:
        return None if _is_present(self, torch) else f"it needs torch {self.since} or newer"


@functools.cache
def _is_present(feature: Feature, torch: ModuleType) -> bool:
    try:
        return bool(feature.probe(torch))
    except AttributeError:
        return False


def _name(since: str, path: str) -> Feature:
    return Feature(since, lambda torch: operator.attrgetter(path)(torch) is not None)


def _argument(since: str, function: str, name: str) -> Feature:
    return Feature(since, lambda torch: name in inspect.signature(operator.attrgetter(function)(torch)).parameters)


_RECORD = "cuda.memory._record_memory_history_impl"

HOST_MEMORY_STATS = _name("2.7", "cuda.host_memory_stats")
FP16_ACCUMULATION = _name("2.7", "backends.cuda.matmul.allow_fp16_accumulation")
KLEIDIAI = _name("2.7", "backends.kleidiai")
MOBILE_ALLOCATOR = _name("2.7", "_C._is_default_mobile_cpu_allocator_set")
SHARED_MEMORY_SIZES = _name("2.7", "_C._CudaDeviceProperties.shared_memory_per_block")
PCI_BUS = _name("2.8", "_C._CudaDeviceProperties.pci_bus_id")
HISTORY_ANNOTATIONS = _argument("2.8", _RECORD, "global_record_annotations")
TOP_SAVED_TENSOR_HOOKS = _name("2.8", "_C._autograd._top_saved_tensors_default_hooks")
# An older torch fills the last place with a repeat.
ATTENTION_ORDER = Feature("2.9", lambda torch: len(set(torch._C._get_sdp_priority_order())) == 5)
FP32_PRECISION = _name("2.9", "_C._get_fp32_precision_getter")
# Asking the allocator would fix its reading of the environment, so this goes by a name from the same release.
GRAPH_STREAM_REUSE = FP32_PRECISION
SAVED_TENSOR_DATA = _name("2.10", "_C._autograd.SavedTensor.data")
DEVICE_CLOCKS = _name("2.10", "_C._CudaDeviceProperties.clock_rate")
SHARED_ALLOCATOR_SETTINGS = _name("2.10", "_C._accelerator_setAllocatorSettings")
SPLIT_K = _name("2.10", "backends.cuda.matmul.allow_fp16_reduced_precision_reduction_split_k")
BLOCK_THREADS = _name("2.10", "_C._CudaDeviceProperties.max_threads_per_block")
HISTORY_SKIPS_ACTIONS = _argument("2.11", _RECORD, "skip_actions")
SNAPSHOT_WITHOUT_HISTORY = _argument("2.11", "cuda.memory_snapshot", "include_traces")
WORKSPACE_SIZES = _name("2.13", "backends.cuda.cublas_workspace_size")
# Assigning it on a torch that lacks it makes a dummy that reads back, so the class is asked.
DEPTHWISE_KERNEL = Feature("2.13", lambda torch: "depthwise_kernel" in vars(type(torch.backends.cudnn)))
GROUPED_GEMM = _name("2.14", "backends.cuda.matmul.prefer_cublaslt_grouped_gemm")
