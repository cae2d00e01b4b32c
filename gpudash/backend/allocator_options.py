"""The allocator's options. Torch resets some whenever any is set, and reading them has side effects."""

import os
import re
import time
from collections.abc import Callable
from typing import Any, ClassVar

from gpudash.backend import memory, torch_access
from gpudash.backend.allocation_history import allocation_history
from gpudash.model.settings import Value
from gpudash.model.units import MIB

VARIABLES = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")
"""The first that is set is used alone."""
_DEFAULTS: dict[str, Value] = {
    "expandable_segments": False,
    "max_split_size_mb": 0,
    "garbage_collection_threshold": 0.0,
}
_RESET_UNLESS_NAMED = ("roundup_power2_divisions", "max_non_split_rounding_mb")
_PARSERS: dict[type, Callable[[str], Value]] = {bool: "True".__eq__, int: int, float: float}

_SHARE_OF_A_CORE, _SHORTEST_PERIOD_SECONDS = 0.0005, 2.0


class _LastRead:
    values: ClassVar[dict[str, Value]] = {}
    fresh_until = 0.0


def parse(text: str) -> dict[str, str]:
    return dict(re.findall(r"(\w+):(\[[^\]]*\]|[^,]*)", text.replace(" ", "")))


def from_environment() -> dict[str, str]:
    return parse(next((os.environ[name] for name in VARIABLES if name in os.environ), ""))


def _settings() -> Any:
    return torch_access.memory_snapshot(with_history=False)["allocator_settings"]


def _values(settings: dict[str, Any]) -> dict[str, Value]:
    return {
        "expandable_segments": bool(settings["expandable_segments"]),
        "max_split_size_mb": max(0, settings["max_split_size"]) // MIB,
        "garbage_collection_threshold": float(settings["garbage_collection_threshold"]),
    }


def _read_from_torch() -> None:
    started = time.thread_time()
    _LastRead.values.update(_values(_settings()))
    _LastRead.fresh_until = time.monotonic() + max(
        _SHORTEST_PERIOD_SECONDS, (time.thread_time() - started) / _SHARE_OF_A_CORE
    )


def expire() -> None:
    """Makes the next reading ask torch. Otherwise that is done only as often as polling can afford."""
    _LastRead.fresh_until = 0.0


def read(name: str) -> Value | None:
    """Asking torch fixes its reading of the environment, and adds an entry to the user's history. Then this is
    the last value that was read or written, or else the environment's."""
    if memory.why_not_native() or not torch_access.load().backends.cuda.is_built():
        return None
    if time.monotonic() >= _LastRead.fresh_until and torch_access.cuda_started() and not allocation_history.is_users():
        _read_from_torch()
    if _LastRead.values:
        return _LastRead.values[name]
    try:
        text = from_environment().get(name)
        return _DEFAULTS[name] if text is None else _PARSERS[type(_DEFAULTS[name])](text)
    except ValueError:
        return None


def _apply(values: dict[str, Value], kept: dict[str, str]) -> None:
    named = {name: value for name, value in values.items() if value or isinstance(value, bool)}
    texts = {name: f"{value:f}" if isinstance(value, float) else value for name, value in named.items()}
    torch_access.set_allocator_settings(",".join(f"{name}:{value}" for name, value in (kept | texts).items()))


def write(name: str, value: Value) -> None:
    settings = _settings()
    before, last_text = _values(settings), parse(settings["PYTORCH_CUDA_ALLOC_CONF"])
    kept = {option: last_text[option] for option in _RESET_UNLESS_NAMED if option in last_text}
    try:
        _apply(before | {name: value}, kept)
    except (RuntimeError, ValueError) as error:  # by now it has reset the others
        _apply(before, kept)
        raise RuntimeError(str(error).splitlines()[0]) from None
    finally:
        _read_from_torch()


def read_fraction() -> float | None:
    """The lowest among the GPUs in use. Torch's getter would start CUDA."""
    if memory.why_no_snapshot():
        return None
    get = torch_access.load().cuda.get_per_process_memory_fraction
    return round(min(map(get, torch_access.used_devices() or [0])), 6)  # type: ignore[no-any-return]


def write_fraction(fraction: float) -> None:
    cuda = torch_access.load().cuda
    for index in torch_access.used_devices() or [cuda.current_device()]:
        with torch_access.on_device(index):
            cuda.set_per_process_memory_fraction(fraction, index)
