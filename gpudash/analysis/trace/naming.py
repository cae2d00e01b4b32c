"""Short names for kernels, whose own run to thousands of characters of C++."""

import functools
import re

_LONGEST = 64
_WRAPPER = re.compile(
    r"(?:\w*_)?(elementwise|reduce|multi_tensor_apply)(?:_grid_stride)?_kernel(?:_with_index)?|Kernel2?|device_kernel"
)
_TELLING = re.compile(r"Functor|_functor|_kernel|Ops?$|^launch_|_impl$|_transform$|^cutlass|^Gemm|^Flash")
_PLUMBING = re.compile(r"[AB]UnaryFunctor|BinaryFunctor|gpu_\w+|ReduceOp|cutlass|enable_\w+|\w*MetadataFunctor")
_AFFIXES = re.compile(
    r"^(?:CUDAFunctor(?:OnSelf|OnOther)?_|launch_)|(?:_kernel(?:_cuda|_impl)?|_cuda_kernel|_functor|Functor|Ops)$"
)


@functools.lru_cache(maxsize=4096)
def short_name(full: str) -> str:
    """Gives a kernel's name without namespaces, templates and parameters.

    A generic kernel is named for what it computes.
    """
    if full.startswith(("Memcpy ", "Memset ")):
        return full[:_LONGEST]
    text = full.removeprefix("void ").replace("(anonymous namespace)::", "")
    head = re.split(r"[<(]", text, maxsplit=1)[0]
    name = head.rpartition("::")[2].strip() or full
    if wrapper := _WRAPPER.fullmatch(name):
        words = re.findall(r"[A-Za-z_]\w*", text[len(head) :])
        if telling := next((word for word in words if _TELLING.search(word) and not _PLUMBING.fullmatch(word)), None):
            name = f"{_AFFIXES.sub('', telling) or telling} ({wrapper[1]})" if wrapper[1] else telling
    return name if len(name) <= _LONGEST else f"{name[: _LONGEST - 1]}…"
