"""Parses and compares devices, and says where a pointer lies. Nothing here starts CUDA."""

import numbers
import re
from typing import TYPE_CHECKING

from gpudash.backend.drivers.interface import DriverError
from gpudash.backend.drivers.selected import driver
from gpudash.backend.torch import torch_access
from gpudash.model.errors import InvalidArgumentError, UnavailableError, briefly
from gpudash.model.runtime import Pointer

if TYPE_CHECKING:
    import torch

_LARGEST_INDEX = 127  # torch keeps it in a signed byte
_HOST, _DEVICE = 1, 2


def is_whole_number(value: object) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def parse_device(device: "str | int | torch.device", index: int | None = None) -> "torch.device":
    """Makes a `torch.device`, and refuses an index that torch would wrap round, as it does "cuda:256" to 0.

    Args:
        device: A name, a `torch.device`, or a number, which is a CUDA index. It need not exist.
        index: The index, if `device` has none.

    Returns:
        A `torch.device`.

    Raises:
        InvalidArgumentError: It is malformed, or its index is above 127.
    """
    torch = torch_access.load()
    if index is not None and not is_whole_number(index):
        raise InvalidArgumentError(f"A device's index is a whole number, not {briefly(index)}.")
    if not (is_whole_number(device) or isinstance(device, str | torch.device)):
        raise InvalidArgumentError(f"A device is a string, a CUDA index or a torch.device, not {briefly(device)}.")
    text = (f"cuda:{device}" if is_whole_number(device) else str(device)) + ("" if index is None else f":{index}")
    if not (parts := re.fullmatch(r"(\w+)(?::(0|[1-9][0-9]{0,18}))?", text)):
        raise InvalidArgumentError(
            f"{briefly(text)} is not a device. Write a type and at most one index, as in 'cuda:0'."
        )
    if int(parts[2] or 0) > _LARGEST_INDEX:
        raise InvalidArgumentError(
            f"{text!r} is past {_LARGEST_INDEX}, the largest index, and torch would wrap it round."
        )
    try:
        return torch.device(text)  # type: ignore[no-any-return]
    except RuntimeError as error:
        raise InvalidArgumentError(
            f"{briefly(text)} is not a device. {str(error).partition(' device type')[0]}."
        ) from None


def same_device(first: "str | int | torch.device", second: "str | int | torch.device") -> bool:
    """Compares two devices. Unlike `==`, it takes "cuda" for the current GPU, and "cpu" for "cpu:0".

    Args:
        first: Anything that `parse_device` takes.
        second: The same. Before CUDA starts, the current GPU is the first.

    Returns:
        Whether they are the same device.

    Raises:
        InvalidArgumentError: One of them is malformed.
    """

    def identity(given: "str | int | torch.device") -> tuple[str, int]:
        device = parse_device(given)
        is_current = device.type == "cuda" and device.index is None and torch_access.cuda_started()
        return device.type, torch_access.load().cuda.current_device() if is_current else device.index or 0

    return identity(first) == identity(second)


def pointer(address: "int | torch.Tensor") -> Pointer:
    """Says in which memory an address lies. What the allocator has cached still counts as the GPU's.

    Args:
        address: An address, or a tensor whose data's address is meant.

    Returns:
        Its kind of memory and its GPU.

    Raises:
        InvalidArgumentError: It is not an address, or the tensor has no data.
        UnavailableError: The driver could not place it.
    """
    torch = torch_access.loaded()
    found: object = address
    if torch and isinstance(address, torch.Tensor):
        try:
            found = address.data_ptr()
        except RuntimeError:
            found = 0
        if not found:
            raise InvalidArgumentError("This tensor has no data of its own, and so no address.")
    if not (isinstance(found, numbers.Integral) and is_whole_number(found) and 0 <= int(found) < 2**64):
        raise InvalidArgumentError(f"A pointer is a tensor or an address from 0 to 2**64 - 1, not {briefly(address)}.")
    try:
        place = driver.locate(int(found))
    except DriverError as error:
        raise UnavailableError(f"The driver cannot place {int(found):#x}: {error}.") from None
    is_on_gpu = place.memory_type == _DEVICE or place.is_managed
    return Pointer(
        address=int(found),
        kind="managed"
        if place.is_managed
        else "device"
        if is_on_gpu
        else "pinned"
        if place.memory_type == _HOST
        else "host",
        device_index=place.device_index if is_on_gpu else None,
        is_pinned=place.memory_type == _HOST and not place.is_managed,
    )
