"""What the calls of `gpudash.runtime` give, where torch has no type for it."""

from dataclasses import dataclass
from typing import Literal

from gpudash.model.result import Row


@dataclass(frozen=True, kw_only=True, repr=False)
class Pointer(Row):
    """Where an address lies.

    Attributes:
        kind: It is "host" for any address that CUDA does not know, mapped or not.
        is_pinned: Whether it is page-locked host memory.
    """

    address: int
    kind: Literal["device", "managed", "pinned", "host"]
    device_index: int | None
    is_pinned: bool


@dataclass(frozen=True, kw_only=True, repr=False)
class CudnnType(Row):
    """One of cuDNN's data types.

    Attributes:
        code: Its value in `cudnnDataType_t`.
    """

    name: str
    code: int
    size_bytes: int
