"""Reads the figures in the message of torch's `OutOfMemoryError`, for a failure that nothing was watching."""

import re
from typing import NamedTuple

_UNITS = {"bytes": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}
_SIZE = r"[\d.]+ (?:bytes|[KMG]iB)"
_MESSAGE = re.compile(
    rf"Tried to allocate (?P<requested>{_SIZE})\. GPU (?P<device>\d+) has a total capacity of (?P<total>{_SIZE}) "
    rf"of which (?P<free>{_SIZE}) is free\..*?(?:(?P<limit>{_SIZE}) allowed; )?Of the allocated memory "
    rf"(?P<allocated>{_SIZE}) is allocated by PyTorch,.*? and (?P<unused>{_SIZE}) is reserved"
)


class StatedFigures(NamedTuple):
    """What the message says, in bytes. Torch rounds each to a hundredth of its unit."""

    device: int
    requested: int
    total: int
    free: int
    limit: int | None
    allocated: int
    unused: int


def is_allocators(text: str) -> bool:
    return "out of memory. Tried to allocate" in text


def is_of_absurd_request(text: str) -> bool:
    """Torch refuses such a request at once, with no figures and without telling its observers."""
    return "Tried to allocate more than 1EB" in text


def _bytes(text: str) -> int:
    number, unit = text.split()
    return round(float(number) * _UNITS[unit])


def figures_in(text: str) -> StatedFigures | None:
    if not (found := _MESSAGE.search(text)):
        return None
    sizes = {name: size and _bytes(size) for name, size in found.groupdict().items() if name != "device"}
    return StatedFigures(device=int(found["device"]), **sizes)  # type: ignore[arg-type]
