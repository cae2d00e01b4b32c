"""Names the status codes and data types of NVIDIA's libraries. This needs neither a GPU nor the library."""

from typing import TYPE_CHECKING

from gpudash.backend.runtime.devices_and_pointers import is_whole_number
from gpudash.model.errors import InvalidArgumentError, briefly
from gpudash.model.runtime import CudnnType

if TYPE_CHECKING:
    import torch

_SPARSE_AND_SOLVER = (
    "SUCCESS NOT_INITIALIZED ALLOC_FAILED INVALID_VALUE ARCH_MISMATCH MAPPING_ERROR EXECUTION_FAILED INTERNAL_ERROR "
    "MATRIX_TYPE_NOT_SUPPORTED"
)
_RUNS_OF_STATUSES = {
    "cublas": {
        0: "SUCCESS NOT_INITIALIZED",
        3: "ALLOC_FAILED",
        7: "INVALID_VALUE ARCH_MISMATCH",
        11: "MAPPING_ERROR",
        13: "EXECUTION_FAILED INTERNAL_ERROR NOT_SUPPORTED LICENSE_ERROR",
    },
    "cusparse": {0: _SPARSE_AND_SOLVER, 9: "ZERO_PIVOT NOT_SUPPORTED INSUFFICIENT_RESOURCES"},
    "cusolver": {
        0: _SPARSE_AND_SOLVER,
        9: "NOT_SUPPORTED ZERO_PIVOT INVALID_LICENSE IRS_PARAMS_NOT_INITIALIZED IRS_PARAMS_INVALID",
        14: "IRS_PARAMS_INVALID_PREC IRS_PARAMS_INVALID_REFINE IRS_PARAMS_INVALID_MAXITER",
        20: "IRS_INTERNAL_ERROR IRS_NOT_SUPPORTED IRS_OUT_OF_RANGE IRS_NRHS_NOT_SUPPORTED_FOR_REFINE_GMRES",
        25: "IRS_INFOS_NOT_INITIALIZED IRS_INFOS_NOT_DESTROYED",
        30: "IRS_MATRIX_SINGULAR INVALID_WORKSPACE",
    },
}
"""Each run of consecutive codes, by its first."""

_CUDNN_TYPES = {
    "float32": CudnnType(name="CUDNN_DATA_FLOAT", code=0, size_bytes=4),
    "float64": CudnnType(name="CUDNN_DATA_DOUBLE", code=1, size_bytes=8),
    "float16": CudnnType(name="CUDNN_DATA_HALF", code=2, size_bytes=2),
    "bfloat16": CudnnType(name="CUDNN_DATA_BFLOAT16", code=9, size_bytes=2),
}


def status_name(library: str, code: int) -> str:
    """Names a status code of one of NVIDIA's libraries.

    Args:
        library: "cublas", "cusparse" or "cusolver".
        code: The number that it returned.

    Returns:
        The name, such as "CUBLAS_STATUS_EXECUTION_FAILED" for 13.

    Raises:
        InvalidArgumentError: There is no such library or code.
    """
    runs = _RUNS_OF_STATUSES.get(library.lower()) if isinstance(library, str) else None
    if runs is None:
        raise InvalidArgumentError(f"The library is one of {', '.join(_RUNS_OF_STATUSES)}, not {briefly(library)}.")
    names = {number: name for first, run in runs.items() for number, name in enumerate(run.split(), first)}
    if not is_whole_number(code) or code not in names:
        raise InvalidArgumentError(
            f"{library} has no status {briefly(code)}. Its codes are {', '.join(map(str, names))}."
        )
    return f"{library.upper()}_STATUS_{names[code]}"


def cudnn_data_type(dtype: "torch.dtype | str") -> CudnnType:
    """Says under which type torch hands a tensor to cuDNN.

    Args:
        dtype: A torch dtype, or its name.

    Returns:
        cuDNN's name and code for it, and its size in bytes.

    Raises:
        InvalidArgumentError: Torch does not give cuDNN that type.
    """
    if found := _CUDNN_TYPES.get(str(dtype).removeprefix("torch.")):
        return found
    raise InvalidArgumentError(f"torch gives cuDNN only {', '.join(_CUDNN_TYPES)}, not {briefly(dtype)}.")
