"""The settings that choose kernels and their precision."""

import os
from types import ModuleType
from typing import Any

from gpudash.backend.settings import tf32
from gpudash.backend.settings.spec import Access, Domain, Latched, Spec, Values, attribute, functions
from gpudash.backend.torch import cublas, features, torch_access
from gpudash.model.settings import Value
from gpudash.model.units import CUBLAS_WORKSPACE_BYTES, MIB

ATTENTION_BACKENDS = ("attention.flash", "attention.mem_efficient", "attention.cudnn", "attention.math")
REDUCTIONS = tuple(f"matmul.allow_{dtype}_reduced_precision_reduction" for dtype in ("fp16", "bf16"))

_SDP_BACKENDS = ("math", "flash", "mem_efficient", "cudnn", "overrideable")  # by torch's number
_ATTENTION_ORDER = functions(
    "_C._get_sdp_priority_order",
    "_C._set_sdp_priority_order",
    lambda numbers: ",".join(_SDP_BACKENDS[number] for number in numbers),
    lambda text: [_SDP_BACKENDS.index(name) for name in text.split(",")],
)


def _reduction_rows(key: str, dtype: str, trade: str) -> tuple[Spec, Spec]:
    """Gives the two rows for one type's reduced-precision reductions.

    Torch sets the two as a pair, and insists on split-K while reductions are allowed.
    """
    allow, split_k = attribute(f"backends.cuda.{key}"), attribute(f"backends.cuda.{key}_split_k")

    def may_split(torch: ModuleType) -> object:
        return True if torch_access.lacks(features.SPLIT_K) else split_k.read(torch)

    def pair(is_allowed: object, splits: object) -> object:
        return is_allowed if is_allowed or splits is not False else (False, False)

    return (
        Spec(
            key=key,
            group="cuBLAS",
            label=f"{dtype} reductions",
            help=f"Lets {dtype} matmuls add up partial sums in {dtype}: {trade}.",
            default=True,
            access=Access(
                allow.read,
                lambda torch, value: allow.write(torch, pair(value, may_split(torch))),
                lambda value, values: allow.code(pair(value, values[f"{key}_split_k"]), values),
            ),
            recompiles=True,
        ),
        Spec(
            key=f"{key}_split_k",
            group="cuBLAS",
            label=f"{dtype} split-K",
            help=f"Off, a sum is never split between blocks: slower, and it depends less on the batch size. Needs "
            f"{dtype} reductions off, and cuBLASLt.",
            default=True,
            access=Access(
                split_k.read,
                lambda torch, value: allow.write(torch, pair(allow.read(torch), value)),
                lambda value, values: allow.code(pair(value and values[key], value), values),
            ),
            feature=features.SPLIT_K,
            recompiles=True,
            risk=lambda value, values: (
                None
                if value or values["matmul.library"] == "cublaslt"
                else "Matmuls can raise, unless cuBLASLt runs them."
            ),
        ),
    )


def _workspace(library: str, label: str, variable: str, **fields: Any) -> Spec:
    name = f"{library}_workspace_size"
    return Spec(
        key=f"matmul.{library}_workspace_bytes",
        group="cuBLAS",
        label=f"{label} workspace, bytes",
        access=functions(f"backends.cuda.{name}", f"backends.cuda.{name}")._replace(
            write=lambda _, size: cublas.set_workspace(name, size)
        ),
        choices=(),
        needs_cuda=True,
        latched=Latched(variable, lambda: cublas.configured_workspaces(0)[library]),
        feature=features.WORKSPACE_SIZES,
        **fields,
    )


def _library(function: str) -> Access:
    return functions(f"backends.cuda.{function}", f"backends.cuda.{function}", lambda found: str(found.name).lower())


def _attention_risk(value: Value, values: Values) -> str | None:
    if value:
        return None
    if not values["attention.math"]:
        return "Without the math backend, attention raises on any input that the remaining kernels do not support."
    if not values["attention.mem_efficient"]:
        return "Attention may fall back to the math backend, whose memory is quadratic in length, and run out of it."
    return None


def _attention(backend: str, **fields: Any) -> Spec:
    return Spec(
        key=f"attention.{backend}",
        group="Attention",
        default=True,
        access=functions(f"backends.cuda.{backend}_sdp_enabled", f"backends.cuda.enable_{backend}_sdp"),
        between_steps=True,
        risk=_attention_risk,
        aliases="sdpa scaled_dot_product_attention",
        **fields,
    )


def _order_that_torch_chose(torch: ModuleType) -> dict[str, Value]:
    """Gives the order of attention as the default, if torch may have chosen it by itself.

    From Hopper on, torch's first attention moves cuDNN to the front. That is no change of the user's to reset.
    """
    order = _ATTENTION_ORDER.read(torch)
    may_have = torch_access.cuda_started() and any(
        gpu.major >= cublas.HOPPER for gpu in torch_access.device_properties()
    )
    return {"default": str(order)} if may_have and order == "cudnn,flash,mem_efficient,math,overrideable" else {}


ROWS = (
    Spec(
        key="cudnn.enabled",
        group="cuDNN",
        label="Use cuDNN",
        help="Off, convolutions, batch norm and RNNs use torch's own, usually slower, kernels.",
        default=True,
        access=attribute("backends.cudnn.enabled"),
        between_steps=True,
    ),
    Spec(
        key="cudnn.benchmark",
        group="cuDNN",
        label="cuDNN benchmark",
        help="Times several convolution algorithms and keeps the fastest. Affects new shapes only.",
        default=False,
        access=attribute("backends.cudnn.benchmark"),
        aliases="autotune",
        is_common=True,
    ),
    Spec(
        key="cudnn.benchmark_limit",
        group="cuDNN",
        label="Benchmark limit",
        help="How many algorithms the benchmark tries; 0 tries all. Affects new shapes only.",
        default=10,
        access=attribute("backends.cudnn.benchmark_limit"),
        choices=(),
        needs_cuda_build=True,
    ),
    Spec(
        key="cudnn.deterministic",
        group="cuDNN",
        label="Deterministic convolutions",
        help="Uses only convolution algorithms that give the same result every run. Can be slower.",
        default=False,
        access=attribute("backends.cudnn.deterministic"),
    ),
    Spec(
        key="cudnn.allow_tf32",
        group="cuDNN",
        label="cuDNN TF32",
        help="Runs float32 convolutions and RNNs on tensor cores, with a 10-bit mantissa.",
        default=True,
        access=attribute("backends.cudnn.allow_tf32")._replace(
            read=lambda _: tf32.cudnn_allowed(),
            write=lambda _, allow: tf32.write(tf32.matmul_level(), cudnn=allow),
            keep=lambda: tf32.keep("cudnn"),
        ),
        is_common=True,
        note=tf32.mixed_state_note,
        is_mixed=tf32.is_mixed,
    ),
    Spec(
        key="cudnn.depthwise_kernel",
        group="cuDNN",
        label="Depthwise kernel",
        help="Whose kernel runs depthwise convolutions. Which is faster depends on the shapes.",
        default="auto",
        access=attribute("backends.cudnn.depthwise_kernel"),
        feature=features.DEPTHWISE_KERNEL,
        choices=("auto", "cudnn", "native"),
    ),
    Spec(
        key="matmul.precision",
        group="cuBLAS",
        label="Float32 matmul precision",
        help="High and medium multiply float32 matrices in TF32 on tensor cores: faster, less exact.",
        default="highest",
        access=Access(
            lambda _: tf32.matmul_level(),
            lambda _, level: tf32.write(level, cudnn=tf32.cudnn_allowed()),
            lambda level, _: f"torch.set_float32_matmul_precision({level!r})",
            lambda: tf32.keep("matmul"),
        ),
        choices=("highest", "high", "medium"),
        is_common=True,
        note=tf32.mixed_state_note,
        is_mixed=tf32.is_mixed,
        aliases="allow_tf32",
        recompiles=True,
    ),
    *_reduction_rows(REDUCTIONS[0], "fp16", "faster, but it can overflow"),
    *_reduction_rows(REDUCTIONS[1], "bf16", "faster, less exact"),
    Spec(
        key="matmul.allow_fp16_accumulation",
        group="cuBLAS",
        label="fp16 accumulation",
        help="Does a whole fp16 matmul in fp16: much faster on consumer GPUs, less exact, and it can overflow.",
        default=False,
        access=attribute("backends.cuda.matmul.allow_fp16_accumulation"),
        feature=features.FP16_ACCUMULATION,
    ),
    Spec(
        key="matmul.library",
        group="cuBLAS",
        label="Preferred BLAS library",
        help="cuBLASLt has more kernels to choose from, and takes more host time to choose.",
        default="cublas",
        access=_library("preferred_blas_library"),
        choices=("cublas", "cublaslt"),
        needs_cuda_build=True,
    ),
    Spec(
        key="matmul.prefer_cublaslt_grouped_gemm",
        group="cuBLAS",
        label="Grouped GEMM by cuBLASLt",
        help="Gives grouped matmuls, as in mixtures of experts, to cuBLASLt in place of torch's own kernels.",
        default=False,
        access=attribute("backends.cuda.matmul.prefer_cublaslt_grouped_gemm"),
        feature=features.GROUPED_GEMM,
    ),
    Spec(
        key="matmul.tunable_op",
        group="cuBLAS",
        label="TunableOp",
        help="Times the matmul kernels for each new shape and keeps the fastest. It writes a CSV file of its results.",
        default=False,
        access=functions("cuda.tunable.is_enabled", "cuda.tunable.enable"),
        aliases="autotune",
        needs_cuda_build=True,
        latched=Latched("PYTORCH_TUNABLEOP_ENABLED", lambda: os.environ.get("PYTORCH_TUNABLEOP_ENABLED") == "1"),
    ),
    _workspace(
        "cublas",
        "cuBLAS",
        "CUBLAS_WORKSPACE_CONFIG",
        help="Scratch memory for each thread and stream. More can allow faster kernels. The default is 32 MiB on "
        "Hopper.",
        default=CUBLAS_WORKSPACE_BYTES,
        fit_to_machine=lambda _: {"default": cublas.usual_workspace_bytes(0)} if torch_access.cuda_started() else {},
    ),
    _workspace(
        "cublaslt",
        "cuBLASLt",
        "CUBLASLT_WORKSPACE_SIZE",
        help="The same for cuBLASLt. It can be no larger than cuBLAS's, which it shares.",
        default=MIB,
    ),
    Spec(
        key="linalg.library",
        group="cuSOLVER and cuFFT",
        label="Preferred linalg library",
        help="Who runs torch.linalg. The default picks by operation and size. MAGMA is deprecated.",
        default="default",
        access=_library("preferred_linalg_library"),
        choices=("default", "cusolver", "magma"),
        needs_cuda_build=True,
    ),
    _attention("flash", label="Flash", help="Fused attention for half precision, without arbitrary masks."),
    _attention("mem_efficient", label="Memory-efficient", help="Fused attention that also takes float32 and masks."),
    _attention("cudnn", label="cuDNN", help="cuDNN's fused attention, for half precision."),
    _attention("math", label="Math", help="The fallback for every input. It stores the whole attention matrix."),
    Spec(
        key="attention.overrideable",
        group="Attention",
        label="Overrideable",
        help="Lets an accelerator from outside torch supply its own attention. CUDA does not use it.",
        default=True,
        access=functions("_C._get_overrideable_sdp_enabled", "_C._set_sdp_use_overrideable"),
    ),
    Spec(
        key="attention.priority",
        group="Attention",
        label="Order of backends",
        help="The first that is on and takes the input runs. On some GPUs torch moves cuDNN up at its first attention.",
        default="flash,mem_efficient,math,cudnn,overrideable",
        access=_ATTENTION_ORDER,
        feature=features.ATTENTION_ORDER,
        choices=(),
        domain=Domain(
            f"{','.join(_SDP_BACKENDS)!r} in any order", lambda text: sorted(text.split(",")) == sorted(_SDP_BACKENDS)
        ),
        fit_to_machine=_order_that_torch_chose,
        aliases="sdpa",
        between_steps=True,
    ),
    Spec(
        key="attention.allow_math_reduced_precision",
        group="Attention",
        label="Half-precision math backend",
        help="Keeps the math backend's intermediates in fp16 or bf16: half the memory, less exact.",
        default=False,
        access=functions(
            "backends.cuda.fp16_bf16_reduction_math_sdp_allowed", "backends.cuda.allow_fp16_bf16_reduction_math_sdp"
        ),
        between_steps=True,
    ),
    Spec(
        key="attention.mha_fastpath",
        group="Attention",
        label="MultiheadAttention fast path",
        help="Fused inference for MultiheadAttention and TransformerEncoder. Off, they compute as in training.",
        default=True,
        access=functions("backends.mha.get_fastpath_enabled", "backends.mha.set_fastpath_enabled"),
    ),
)
