"""Every fact about the software and the GPUs, as data. The key's ending gives the unit."""

import enum
import importlib.metadata
import operator
import platform
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from gpudash.backend.drivers.selected import driver
from gpudash.backend.settings.per_gpu import cufft_plans
from gpudash.backend.system import libraries
from gpudash.backend.torch import features, memory, torch_access
from gpudash.model.version import __version__

_PACKAGES = (
    "ipython",
    "ipykernel",
    "ipywidgets",
    "anywidget",
    "plotly",
    "jupyterlab",
    "notebook",
    "voila",
    "nvidia-ml-py",
)


class Needs(enum.Enum):
    """What must be true before a fact can be read."""

    NOTHING = enum.auto()
    TORCH = enum.auto()
    CUDA_BUILD = enum.auto()
    NO_HARM_IN_STARTING = enum.auto()
    """It calls the CUDA runtime, if there is one."""
    CUDA_STARTED = enum.auto()


class FactSpec(NamedTuple):
    """One row of the table of facts."""

    key: str
    label: str
    read: Callable[..., Any]
    """Takes torch, and in a section by GPU also the index. It may raise, which gives the reason."""
    needs: Needs = Needs.TORCH
    feature: features.Feature | None = None


class SectionSpec(NamedTuple):
    """The rows that are shown under one title."""

    title: str
    facts: tuple[FactSpec, ...]
    note: str | None = None


def _get(path: str) -> Callable[[Any], Any]:
    return operator.attrgetter(path)


def _call(path: str) -> Callable[[Any], Any]:
    return lambda torch: _get(path)(torch)()


def _dotted(path: str) -> Callable[[Any], str]:
    return lambda torch: ".".join(map(str, _call(path)(torch)))


def _installed_version(package: str) -> Callable[[Any], str]:
    def read(_: object) -> str:
        try:
            return importlib.metadata.version(package)
        except importlib.metadata.PackageNotFoundError:
            return "not installed"

    return read


def _from_nvml(field: str) -> Callable[[Any], str]:
    def read(_: object) -> str:
        inventory = driver.inventory()
        if (found := getattr(inventory, field)) is None:
            raise LookupError(inventory.problem or "NVML does not report it")
        return str(found)

    return read


def _library(name: str, label: str) -> FactSpec:
    return FactSpec(f"{name}.version", label, lambda _: libraries.version(name), Needs.CUDA_BUILD)


def _build_line(pattern: str) -> Callable[[Any], str]:
    def read(torch: Any) -> str:
        if found := re.search(pattern, torch.__config__.show()):
            return re.sub(r"\w+_FLAGS=.*?, (?=[A-Z_]+=)", "", found[1]).strip(" ,")
        raise LookupError("torch's configuration does not say")

    return read


def _pinned(key: str, label: str, figure: str, older_figure: str) -> FactSpec:
    """Gives the row for one figure of pinned host memory.

    Torch renamed its figures in 2.10. Only before that is there one for what is reserved.
    """

    def read(torch: Any) -> int:
        stats = torch.cuda.host_memory_stats()
        return int(stats[older_figure if "reserved_bytes.current" in stats else figure])

    return FactSpec(f"pinned.{key}", label, read, Needs.CUDA_STARTED, features.HOST_MEMORY_STATS)


def _since(feature: features.Feature, *facts: FactSpec) -> list[FactSpec]:
    return [fact._replace(feature=feature) for fact in facts]


def _property(
    key: str, label: str, name: str | None = None, convert: Callable[[Any], Any] = lambda found: found
) -> FactSpec:
    return FactSpec(
        f"gpu.{key}", label, lambda _, index: convert(getattr(torch_access.device_properties()[index], name or key))
    )


def _of_properties(key: str, label: str, template: str) -> FactSpec:
    return FactSpec(f"gpu.{key}", label, lambda _, index: template.format(torch_access.device_properties()[index]))


def _cudnn_can(key: str, label: str, least_major: int) -> FactSpec:
    return FactSpec(
        f"cudnn.{key}",
        label,
        lambda torch, index: (
            torch.backends.cudnn.is_available() and torch_access.device_properties()[index].major >= least_major
        ),
    )


def _precision(key: str, label: str, backend: str, operation: str) -> FactSpec:
    return FactSpec(
        f"precision.{key}",
        label,
        lambda _: torch_access.fp32_precision(backend, operation),
        feature=features.FP32_PRECISION,
    )


def _current_stream(torch: Any) -> int:
    if not torch_access.has_context(torch.cuda.current_device()):
        raise LookupError("asking would make a context on the current device")
    return int(torch.cuda.current_stream().cuda_stream)


def _megahertz(kilohertz: int) -> int:
    return kilohertz // 1000


VERSIONS = SectionSpec(
    "Versions",
    (
        FactSpec("gpudash.version", "gpudash", lambda _: __version__, Needs.NOTHING),
        FactSpec("python.version", "Python", lambda _: platform.python_version(), Needs.NOTHING),
        FactSpec("platform", "Platform", lambda _: platform.platform(), Needs.NOTHING),
        FactSpec("torch.version", "torch", lambda torch: str(torch.__version__)),
        FactSpec("driver.version", "Driver", _from_nvml("driver_version"), Needs.NOTHING),
        FactSpec("driver.cuda_version", "Newest CUDA for this driver", _from_nvml("cuda_version"), Needs.NOTHING),
        FactSpec("cuda.version", "CUDA runtime", _get("version.cuda"), Needs.CUDA_BUILD),
        # The public cudnn.version() starts CUDA.
        FactSpec("cudnn.version", "cuDNN", _dotted("_C._cudnn.getRuntimeVersion"), Needs.CUDA_BUILD),
        FactSpec(
            "cudnn.compiled_version", "cuDNN, built against", _dotted("_C._cudnn.getCompileVersion"), Needs.CUDA_BUILD
        ),
        _library("cublas", "cuBLAS"),
        _library("cusparse", "cuSPARSE"),
        _library("cusolver", "cuSOLVER"),
        _library("cufft", "cuFFT"),
        FactSpec("nvrtc.version", "NVRTC package", lambda _: libraries.package_version("cuda-nvrtc"), Needs.CUDA_BUILD),
        FactSpec("nccl.version", "NCCL", _dotted("cuda.nccl.version"), Needs.CUDA_BUILD),
    ),
)

PACKAGES = SectionSpec(
    "Jupyter and widgets",
    tuple(
        FactSpec(f"{name.replace('-', '_')}.version", name, _installed_version(name), Needs.NOTHING)
        for name in _PACKAGES
    ),
    "These are in this process's environment. A Jupyter server that runs in another may have other versions.",
)

ALLOCATORS = SectionSpec(
    "Allocators and generators",
    (
        FactSpec("cuda.started", "CUDA has started", lambda _: torch_access.cuda_started(), Needs.NOTHING),
        FactSpec("allocator.backend", "GPU allocator", lambda _: memory.backend_name(), Needs.CUDA_BUILD),
        _pinned("active_bytes", "Pinned memory in use", "active_bytes.current", "allocated_bytes.current"),
        _pinned("held_bytes", "Pinned, with the cache", "allocated_bytes.current", "reserved_bytes.current"),
        _pinned("peak_bytes", "Its peak", "allocated_bytes.peak", "reserved_bytes.peak"),
        _pinned("driver_calls", "Calls that pinned memory", "num_host_alloc", "num_host_alloc"),
        *_since(
            features.MOBILE_ALLOCATOR,
            FactSpec("allocator.is_mobile", "Mobile CPU allocator", _call("_C._is_default_mobile_cpu_allocator_set")),
        ),
        FactSpec("cpu.seed", "CPU generator's seed", _call("default_generator.initial_seed")),
    ),
)

PRECISION = SectionSpec(
    "fp32_precision",
    (
        _precision("all", "backends", "generic", "all"),
        _precision("cuda", "backends.cudnn", "cuda", "all"),
        _precision("matmul", "backends.cuda.matmul", "cuda", "matmul"),
        _precision("conv", "backends.cudnn.conv", "cuda", "conv"),
        _precision("rnn", "backends.cudnn.rnn", "cuda", "rnn"),
    ),
    "The first two govern those below them, matmuls included. Setting them directly makes torch's older getters raise.",
)

THREAD = SectionSpec(
    "The main thread",
    (
        FactSpec("thread.device", "Current device", _call("cuda.current_device"), Needs.CUDA_STARTED),
        FactSpec("thread.stream_handle", "Current stream", _current_stream, Needs.CUDA_STARTED),
        FactSpec("thread.grad_enabled", "Gradients", _call("is_grad_enabled")),
        FactSpec("thread.autocast", "CUDA autocast", lambda torch: torch.is_autocast_enabled("cuda")),
        FactSpec("thread.default_device", "Default device", lambda _: torch_access.default_device()),
        FactSpec("thread.cpu_threads", "CPU threads", _call("get_num_threads")),
    ),
    "Each thread has its own. These are the main thread's, at the moment of asking.",
)

BACKENDS = SectionSpec(
    "Backends present",
    (
        FactSpec("has.cuda", "CUDA", _call("backends.cuda.is_built")),
        FactSpec("has.cudnn", "cuDNN", _call("backends.cudnn.is_available")),
        FactSpec("has.cusparselt", "cuSPARSELt", _call("backends.cusparselt.is_available")),
        FactSpec("has.magma", "MAGMA", _get("cuda.has_magma")),
        FactSpec("has.rocm", "ROCm", lambda torch: torch.version.hip is not None),
        FactSpec("has.mps", "MPS", _call("backends.mps.is_available")),
        FactSpec("has.xpu", "XPU", _call("xpu.is_available")),
        FactSpec("has.mtia", "MTIA", _call("mtia.is_available")),
        FactSpec("has.openmp", "OpenMP", _call("backends.openmp.is_available")),
        FactSpec("has.mkl", "MKL", _call("backends.mkl.is_available")),
        FactSpec("has.onednn", "oneDNN", _call("backends.mkldnn.is_available")),
        FactSpec("has.lapack", "LAPACK", _get("_C.has_lapack")),
        FactSpec("has.kleidiai", "KleidiAI", _call("backends.kleidiai.is_available"), feature=features.KLEIDIAI),
        FactSpec("has.xnnpack", "XNNPACK", _call("_C._is_xnnpack_enabled")),
    ),
)

BUILD = SectionSpec(
    "Build",
    (
        FactSpec("build.commit", "Commit", _get("version.git_version")),
        FactSpec("build.architectures", "GPU architectures", _call("_C._cuda_getArchFlags"), Needs.CUDA_BUILD),
        FactSpec("build.cpu_capability", "CPU instructions", _call("backends.cpu.get_cpu_capability")),
        FactSpec("build.is_debug", "Debug build", _get("version.debug")),
        FactSpec("build.compiler", "Compiler", _build_line(r"- ((?:GCC|clang|MSVC) .*)"), Needs.NO_HARM_IN_STARTING),
        FactSpec(
            "build.settings", "Settings, less flags", _build_line(r"Build settings: (.*)"), Needs.NO_HARM_IN_STARTING
        ),
    ),
)

GPUS = SectionSpec(
    "GPUs",
    (
        _property("name", "Name"),
        FactSpec("gpu.has_context", "Has a context", lambda _, index: torch_access.has_context(index)),
        FactSpec(
            "gpu.seed",
            "Default generator's seed",
            lambda torch, index: torch.cuda.default_generators[index].initial_seed(),
        ),
        FactSpec(
            "gpu.generator_offset", "Its offset", lambda torch, index: torch.cuda.default_generators[index].get_offset()
        ),
        _of_properties("capability", "Compute capability", "{0.major}.{0.minor}"),
        _property("total_bytes", "Memory", "total_memory"),
        *_since(
            features.DEVICE_CLOCKS,
            _property("memory_bus_width", "Memory bus, bits"),
            _property("memory_clock_mhz", "Memory clock", "memory_clock_rate", _megahertz),
            _property("clock_mhz", "Clock", "clock_rate", _megahertz),
        ),
        _property("l2_cache_bytes", "L2 cache", "L2_cache_size"),
        _property("multi_processor_count", "Multiprocessors"),
        _property("warp_size", "Warp size"),
        *_since(features.BLOCK_THREADS, _property("max_threads_per_block", "Threads per block")),
        _property("max_threads_per_multi_processor", "Threads per multiprocessor"),
        _property("regs_per_multiprocessor", "Registers per multiprocessor"),
        *_since(
            features.SHARED_MEMORY_SIZES,
            _property("block_shared_bytes", "Shared memory per block", "shared_memory_per_block"),
            _property("block_shared_optin_bytes", "The same, on request", "shared_memory_per_block_optin"),
            _property(
                "multiprocessor_shared_bytes", "Shared memory per multiprocessor", "shared_memory_per_multiprocessor"
            ),
        ),
        _property("is_integrated", "Integrated", convert=bool),
        _property("is_multi_gpu_board", "On a board with others", convert=bool),
        *_since(
            features.PCI_BUS,
            _of_properties("pci_bus", "PCI bus", "{0.pci_domain_id:04x}:{0.pci_bus_id:02x}:{0.pci_device_id:02x}"),
        ),
        _property("uuid", "UUID", convert=str),
        FactSpec("cufft.plans", "cuFFT plans cached", lambda _, index: cufft_plans(index).size),
    ),
)

CUDNN = SectionSpec(
    "cuDNN can run",
    (
        _cudnn_can("dilated_convolution", "Dilated convolutions", 0),
        _cudnn_can("depthwise_convolution", "Depthwise convolutions", 7),
        _cudnn_can("bfloat16_convolution", "bfloat16 convolutions", 8),
        _cudnn_can("bfloat16_rnn", "bfloat16 RNNs", 8),
    ),
    "Derived from the compute capability: torch does not tell Python.",
)


def peers(count: int) -> SectionSpec:
    def reaches(origin: int) -> Callable[[Any, int], bool]:
        return lambda torch, index: index == origin or torch._C._cuda_canDeviceAccessPeer(origin, index)

    facts = tuple(FactSpec(f"peer_access.{index}", f"From cuda:{index}", reaches(index)) for index in range(count))
    return SectionSpec("Peer access", facts, "Whether one GPU can reach another's memory without the host.")
