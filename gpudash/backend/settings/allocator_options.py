"""The allocator's options. Torch resets some whenever any is set, and reading them has side effects."""

import os
import re
from collections.abc import Callable, Mapping
from typing import ClassVar

from gpudash.backend.drivers.selected import driver
from gpudash.backend.python import garbage_collection
from gpudash.backend.torch import features, memory, torch_access
from gpudash.backend.torch.allocation_history import HISTORY_IS_ON, allocation_history
from gpudash.model.errors import first_line
from gpudash.model.pacer import Pacer
from gpudash.model.settings import Value
from gpudash.model.units import MIB

VARIABLES = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")
"""The first that is set is used alone. An older torch knows only the first."""
DEFAULTS: dict[str, Value] = {
    "expandable_segments": False,
    "max_split_size_mb": 0,
    "garbage_collection_threshold": 0.0,
    "roundup_power2_divisions": 0,
    "release_lock_on_cudamalloc": False,
    "graph_capture_record_stream_reuse": False,
    "pinned_use_cuda_host_register": False,
    "pinned_num_register_threads": 1,
}
"""The options that torch can report. It takes others, which could not be read back."""
_CARRIED_OVER = ("large_segment_size_mb", "roundup_power2_divisions", "max_non_split_rounding_mb")
"""Torch resets the last two unless they are named, and a snapshot tells the first only by naming it."""
_USUAL_LARGE_SEGMENT_MIB = 20
_PARSERS: dict[type, Callable[[str], Value]] = {bool: "True".__eq__, int: int, float: float}

_reads = Pacer(0.0005, shortest_seconds=2.0)


class _LastRead:
    """The allocator's options as they were last read from torch."""

    values: ClassVar[dict[str, Value | None]] = {}
    text = ""


def parse(text: str) -> dict[str, str]:
    return dict(re.findall(r"(\w+):(\[[^\]]*\]|[^,]*)", text.replace(" ", "")))


def variables_read() -> tuple[str, ...]:
    is_older = torch_access.loaded() and torch_access.lacks(features.SHARED_ALLOCATOR_SETTINGS)
    return VARIABLES[:1] if is_older else VARIABLES


def variable_in_force() -> str:
    """Names the variable that would set the options of this process, if it were started again."""
    return next((name for name in variables_read() if name in os.environ), variables_read()[-1])


def from_environment() -> dict[str, str]:
    return parse(next((os.environ[name] for name in variables_read() if name in os.environ), ""))


def _read_from_torch() -> None:
    with _reads.measuring(), garbage_collection.paused():
        found = torch_access.memory_snapshot(with_history=False)["allocator_settings"]
    divisions = set(found["roundup_power2_divisions"].values())
    _LastRead.text = found["PYTORCH_CUDA_ALLOC_CONF"]
    _LastRead.values.update(
        {name: found.get(name) for name in DEFAULTS},
        max_split_size_mb=max(0, found["max_split_size"]) // MIB,
        roundup_power2_divisions=divisions.pop() if len(divisions) == 1 else None,
    )


def expire() -> None:
    """Makes the next reading ask torch. Otherwise that is done only as often as polling can afford."""
    _reads.make_due()


def refresh() -> None:
    """Reads the options from torch now, even at the cost of an entry in a history.

    It comes before a write, so that what is put back later is what was there.
    """
    if torch_access.cuda_started() and not memory.why_no_blocks():
        _read_from_torch()


def read(name: str) -> Value | None:
    """Gives one option's value.

    Asking torch fixes its reading of the environment and adds an entry to the user's history; where that would matter,
    this is the last value that was read or written, or else the environment's.
    """
    if memory.why_no_blocks() or not torch_access.load().backends.cuda.is_built():
        return None
    if _reads.is_due and torch_access.cuda_started() and not allocation_history.why_no_polling():
        _read_from_torch()
    if _LastRead.values:
        return _LastRead.values[name]
    return configured(name)


def configured(name: str) -> Value | None:
    """What the environment asks for."""
    try:
        text = from_environment().get(name)
        return DEFAULTS[name] if text is None else _PARSERS[type(DEFAULTS[name])](text)
    except ValueError:
        return None


def why_absent(name: str) -> str | None:
    if reason := memory.why_no_blocks():
        return reason
    if read(name) is None and name in _given():
        return f"it was given as {_given()[name]!r}, which gpudash keeps but cannot show as one value"
    return None


def large_segment_mib() -> int:
    """Gives the size of a large segment.

    No block under this size is kept whole, so it is the least that `max_split_size_mb` can be.
    """
    given = _given().get("large_segment_size_mb", "")
    return int(given) if given.isdecimal() else _USUAL_LARGE_SEGMENT_MIB


def why_not_expandable() -> str | None:
    """Gives the reason why expandable segments cannot be used, if there is one.

    It asks the driver, so it can know only once CUDA has started.
    """
    if not torch_access.cuda_started() or torch_access.is_rocm():
        return None
    for index in torch_access.used_devices() or range(torch_access.device_count()):
        if not driver.has_virtual_memory(index):
            return f"cuda:{index} has no virtual memory management, so the next new segment would fail"
    return None


def expandable_risk() -> str | None:
    if torch_access.cuda_started() and not torch_access.is_rocm():
        return None
    return (
        "Allocations will raise if the GPU has no virtual memory management, as under WSL2 and on some vGPUs. "
        "gpudash can ask that only of an NVIDIA GPU, once CUDA has started."
    )


def stale_note() -> str | None:
    if allocation_history.why_no_polling():
        return f"As last read: {HISTORY_IS_ON}."
    return None


def _given() -> dict[str, str]:
    return parse(_LastRead.text) if _LastRead.values else from_environment()


def _text(values: Mapping[str, Value | None]) -> str:
    """Writes the options as torch reads them, with those that it would otherwise reset.

    An option that is off by being 0 is turned off by leaving it out.
    """
    given = _given()
    options = {name: given[name] for name in _CARRIED_OVER if name in given and values.get(name) is None}
    for name, value in values.items():
        if value or isinstance(value, bool):
            options[name] = f"{value:f}".rstrip("0") if isinstance(value, float) else str(value)
    return ",".join(f"{name}:{value}" for name, value in options.items())


def code(name: str, values: Mapping[str, Value | None]) -> str:
    """Gives the line of Python that sets one option.

    It names every option that is not at its default, so that it resets none.
    """
    changed = {each: value for each, value in values.items() if each == name or value != DEFAULTS[each]}
    return f"torch._C.{torch_access.allocator_settings_setter()}({_text(changed)!r})"


def write(name: str, value: Value) -> None:
    _read_from_torch()
    before, after = _text(_LastRead.values), _text(_LastRead.values | {name: value})
    try:
        torch_access.set_allocator_settings(after)
    except (RuntimeError, ValueError) as error:  # by now it has reset the others
        torch_access.set_allocator_settings(before)
        raise RuntimeError(first_line(error)) from None
    finally:
        _read_from_torch()
