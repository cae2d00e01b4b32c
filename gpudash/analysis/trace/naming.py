"""Short names for kernels, whose own run to thousands of characters of C++, and which of them communicate."""

import functools
import re

_LONGEST = 64
_BRACKET = re.compile(r"[<>()]")
_RETURN_TYPE = re.compile(r"^(?:void|.*(?:::type|_t)) (?=\S)")
_WRAPPER = re.compile(
    r"(?:\w*_)?(elementwise|reduce|multi_tensor_apply)(?:_grid_stride)?_kernel(?:_\w+)?|Kernel2?|device_kernel"
)
_TELLING = re.compile(r"Functor|_functor|_kernel|Ops?$|^launch_|_impl$|_transform$|^cutlass|^Gemm|^Flash")
_PLUMBING = re.compile(r"[AB]UnaryFunctor|BinaryFunctor|gpu_\w+|ReduceOp|cutlass|enable_\w+|\w*MetadataFunctor")
_OWNER_OF_LAMBDA = re.compile(r"\b(\w+)(?:<[^()]{0,200}>)?\([^()]{0,400}\)::\{lambda")
_AFFIXES = re.compile(
    r"^(?:CUDAFunctor(?:OnSelf|OnOther)?_|launch_|_)"
    r"|(?:_kernel(?:_cuda|_impl)?|_cuda_kernel|_functor|Functor|Ops|_cuda_out|_gpu)$"
)

COMMUNICATION = {
    "NCCL and RCCL": r"(?:^|::)[nr]ccl|msccl",
    "NVSHMEM and rocSHMEM": r"(?:nv|roc)shmem",
    "DeepEP": r"\b(?:intranode|internode|internode_ll)::(?!get_dispatch_layout)",
    "vLLM's and SGLang's own all-reduce": r"cross_device_reduce",
    "Transformer Engine's userbuffers": r"userbuffers_",
    "anything named for a collective": r"all_?reduce|all_?gather|reduce_?scatter|all_?to_?all",
}
"""For each library, a pattern that is found in the qualified names of its kernels that move data between GPUs."""
_COMMUNICATES = re.compile("|".join(COMMUNICATION.values()), re.IGNORECASE)
_FUSED_BY_INDUCTOR = re.compile(r"triton_(?:poi|red|per|tem)_")  # named after the operators around it, collectives too


def _split(full: str) -> tuple[str, str]:
    """Splits a kernel's name into the function with its namespaces, and the templates and parameters that follow.

    A return type such as `enable_if<(N>0), void>::type` can come first, and inside parentheses `>` is no bracket.
    """
    text = full.replace("(anonymous namespace)::", "").removesuffix(".kd")
    outside, angles, parentheses, resumed_at, rest_at = "", 0, 0, 0, len(text)
    for bracket in _BRACKET.finditer(text):
        if not angles and not parentheses and bracket[0] in "<(":
            if bracket.start() > resumed_at:
                outside, rest_at = outside + text[resumed_at : bracket.start()], bracket.start()
            if bracket[0] == "(":
                break
        parentheses += {"(": 1, ")": -1}.get(bracket[0], 0)
        angles += 0 if parentheses else {"<": 1, ">": -1}.get(bracket[0], 0)
        resumed_at = bracket.end() if not angles and not parentheses else resumed_at
    return _RETURN_TYPE.sub("", outside or text), text[rest_at:]


def is_communication(full: str) -> bool:
    function = _split(full)[0]
    return bool(_COMMUNICATES.search(function)) and not _FUSED_BY_INDUCTOR.match(function)


@functools.lru_cache(maxsize=4096)
def short_name(full: str) -> str:
    """Gives a kernel's name without namespaces, templates and parameters.

    A generic kernel is named for what it computes.
    """
    if full.startswith(("Memcpy ", "Memset ")):
        return full[:_LONGEST]
    function, rest = _split(full)
    name = function.rpartition("::")[2].strip() or full
    if wrapper := _WRAPPER.fullmatch(name):
        words = [*filter(_TELLING.search, re.findall(r"[A-Za-z_]\w*", rest)), *_OWNER_OF_LAMBDA.findall(rest)]
        if telling := next((word for word in words if not _PLUMBING.fullmatch(word)), None):
            name = f"{_AFFIXES.sub('', telling) or telling} ({wrapper[1]})" if wrapper[1] else telling
    return name if len(name) <= _LONGEST else f"{name[: _LONGEST - 1]}…"
