"""Every setting, as data. This table drives `gpudash.settings` and the Settings tab."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple

from gpudash.backend import allocator_options, memory, tf32
from gpudash.model.settings import Value

Values = Mapping[str, Value | None]


class Access(NamedTuple):
    """Both take the torch module. `read` gives `None` if this build lacks the setting."""

    read: Callable[[ModuleType], Value | None]
    write: Callable[[ModuleType, Any], None]


class Numbers(NamedTuple):
    description: str
    accepts: Callable[[Any], bool]


WHOLE_NUMBERS = Numbers(f"a whole number from 0 to {2**31 - 1}", lambda number: 0 <= number < 2**31)


@dataclass(frozen=True, kw_only=True)
class Spec:
    key: str
    group: str
    label: str
    help: str
    default: Value
    access: Access
    choices: tuple[Value, ...] = (False, True)
    """Empty for a number."""
    numbers: Numbers = WHOLE_NUMBERS
    needs_cuda: bool = False
    """It cannot be read before CUDA has started, and writing it starts CUDA."""
    why_absent: Callable[[], str | None] = lambda: None
    between_steps: bool = False
    """A checkpointed model raises if this changes between its forward and its backward pass."""
    recompiles: bool = False
    """A compiled function recompiles on its next call after this changes."""
    risk: Callable[[Value, Values], str | None] = lambda _value, _all_values: None
    """Why running code could raise with this value, given what all the settings would then be."""
    note: Callable[[], str | None] = lambda: None


def _attribute(owner: str, name: str) -> Access:
    find = operator.attrgetter(owner)
    return Access(
        lambda torch: getattr(find(torch), name, None), lambda torch, value: setattr(find(torch), name, value)
    )


def _reduction(dtype: str) -> Access:
    name = f"allow_{dtype}_reduced_precision_reduction"

    def write(torch: ModuleType, allow: bool) -> None:
        matmul = torch.backends.cuda.matmul
        # A bare bool would turn split-K back on. Torch insists on that only when reductions are allowed.
        split_k_is_off = not getattr(matmul, f"{name}_split_k", True)
        setattr(matmul, name, (False, False) if split_k_is_off and not allow else allow)

    return Access(_attribute("backends.cuda.matmul", name).read, write)


def _attention_risk(value: Value, values: Values) -> str | None:
    if value:
        return None
    if not values["attention.math"]:
        return "Without the math backend, attention raises on any input that the remaining kernels do not support."
    if not values["attention.mem_efficient"]:
        return "Attention may fall back to the math backend, whose memory is quadratic in length, and run out of it."
    return None


def _attention(backend: str, label: str, help: str) -> Spec:  # noqa: A002 - named after the field
    return Spec(
        key=f"attention.{backend}",
        group="Attention backends",
        label=label,
        help=help,
        default=True,
        access=Access(
            lambda torch: bool(getattr(torch.backends.cuda, f"{backend}_sdp_enabled")()),
            lambda torch, value: getattr(torch.backends.cuda, f"enable_{backend}_sdp")(value),
        ),
        between_steps=True,
        risk=_attention_risk,
    )


def _allocator_option(name: str, **fields: Any) -> Spec:
    access = Access(lambda _: allocator_options.read(name), lambda _, value: allocator_options.write(name, value))
    return Spec(key=f"allocator.{name}", group="Allocator", access=access, why_absent=memory.why_not_native, **fields)


_DETERMINISM_MODES = ("off", "warn", "error")

_SPECS = (
    Spec(
        key="cudnn.enabled",
        group="cuDNN",
        label="Use cuDNN",
        help="Off, convolutions, batch norm and RNNs use torch's own, usually slower, kernels.",
        default=True,
        access=_attribute("backends.cudnn", "enabled"),
        between_steps=True,
    ),
    Spec(
        key="cudnn.benchmark",
        group="cuDNN",
        label="Benchmark",
        help="Times several convolution algorithms and keeps the fastest. Affects new shapes only.",
        default=False,
        access=_attribute("backends.cudnn", "benchmark"),
    ),
    Spec(
        key="cudnn.benchmark_limit",
        group="cuDNN",
        label="Benchmark limit",
        help="How many algorithms the benchmark tries; 0 tries all. Affects new shapes only.",
        default=10,
        access=_attribute("backends.cudnn", "benchmark_limit"),
        choices=(),
    ),
    Spec(
        key="cudnn.deterministic",
        group="cuDNN",
        label="Deterministic convolutions",
        help="Uses only convolution algorithms that give the same result every run. Can be slower.",
        default=False,
        access=_attribute("backends.cudnn", "deterministic"),
    ),
    Spec(
        key="cudnn.allow_tf32",
        group="cuDNN",
        label="TF32",
        help="Runs float32 convolutions and RNNs on tensor cores, with a 10-bit mantissa.",
        default=True,
        access=Access(lambda _: tf32.cudnn_allowed(), lambda _, allow: tf32.write(tf32.matmul_level(), cudnn=allow)),
    ),
    Spec(
        key="matmul.precision",
        group="cuBLAS",
        label="Float32 matmul precision",
        help="High and medium multiply float32 matrices in TF32 on tensor cores: faster, less exact.",
        default="highest",
        access=Access(lambda _: tf32.matmul_level(), lambda _, level: tf32.write(level, cudnn=tf32.cudnn_allowed())),
        choices=("highest", "high", "medium"),
        note=tf32.mixed_state_note,
        recompiles=True,
    ),
    Spec(
        key="matmul.allow_fp16_reduced_precision_reduction",
        group="cuBLAS",
        label="fp16 reductions",
        help="Lets a float16 matmul add up partial sums in float16: faster, but it can overflow.",
        default=True,
        access=_reduction("fp16"),
        recompiles=True,
    ),
    Spec(
        key="matmul.allow_bf16_reduced_precision_reduction",
        group="cuBLAS",
        label="bf16 reductions",
        help="Lets a bfloat16 matmul add up partial sums in bfloat16: faster, less exact.",
        default=True,
        access=_reduction("bf16"),
        recompiles=True,
    ),
    _attention("flash", "Flash", "Fused attention for half precision, without arbitrary masks."),
    _attention("mem_efficient", "Memory-efficient", "Fused attention that also takes float32 and masks."),
    _attention("cudnn", "cuDNN", "cuDNN's fused attention, for half precision."),
    _attention("math", "Math", "The fallback for every input. It stores the whole attention matrix."),
    Spec(
        key="deterministic_algorithms",
        group="Determinism",
        label="Deterministic algorithms",
        help="Prefers repeatable kernels everywhere, and warns or raises where an operator has none.",
        default="off",
        # Not use_deterministic_algorithms(), which imports all of Inductor.
        access=Access(
            lambda torch: _DETERMINISM_MODES[int(torch.get_deterministic_debug_mode())],
            lambda torch, mode: torch.set_deterministic_debug_mode(_DETERMINISM_MODES.index(mode)),
        ),
        choices=_DETERMINISM_MODES,
        recompiles=True,
        between_steps=True,  # it steers the choice of attention backend
        risk=lambda mode, _: "Any operator without a deterministic kernel will raise." if mode == "error" else None,
    ),
    _allocator_option(
        "expandable_segments",
        label="Expandable segments",
        help="New segments grow and shrink by pages, which nearly ends fragmentation. Sharing tensors between "
        "processes then needs a recent Linux.",
        default=False,
    ),
    _allocator_option(
        "max_split_size_mb",
        label="Largest block to split, MiB",
        help="Larger blocks are kept whole, which fragments less and calls cudaMalloc more. 0 is no limit.",
        default=0,
        choices=(),
        numbers=Numbers("0, or a whole number from 20 up", lambda number: number == 0 or 20 <= number < 2**31),
    ),
    _allocator_option(
        "garbage_collection_threshold",
        label="Collection threshold",
        help="With a memory fraction set, old cached blocks are freed past this share of it. 0 is off.",
        default=0.0,
        choices=(),
        numbers=Numbers("a number from 0 to below 1", lambda number: 0 <= number < 1),
    ),
    Spec(
        key="allocator.memory_fraction",
        group="Allocator",
        label="Memory fraction",
        help="The share of each GPU in use that the allocator may reserve. Past it, allocations fail.",
        default=1.0,
        access=Access(
            lambda _: allocator_options.read_fraction(), lambda _, share: allocator_options.write_fraction(share)
        ),
        choices=(),
        numbers=Numbers("a number above 0, up to 1", lambda number: 0 < number <= 1),
        needs_cuda=True,
        why_absent=memory.why_not_native,
        risk=lambda share, _: None if share == 1 else "Any allocation past that share will raise OutOfMemoryError.",
    ),
)

SPECS = {spec.key: spec for spec in _SPECS}
