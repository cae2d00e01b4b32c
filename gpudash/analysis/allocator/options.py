"""The allocator's options that decide where a request goes, as a snapshot states them and as a user sets them."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpudash.analysis.packing import Ints
from gpudash.model.limits import UNLIMITED
from gpudash.model.settings import Value
from gpudash.model.units import MIB

SMALLEST_BLOCK = 512
LARGEST_SMALL_BLOCK = MIB
SMALL_SEGMENT, USUAL_LARGE_SEGMENT = 2 * MIB, 20 * MIB  # also what an expandable segment maps at a time
LARGEST_SIZE = 1 << 46
"""Of a GPU or a block that the model can take."""
_LARGEST_SHARED_BLOCK = 10 * MIB  # a request below this gets a segment that has room for others too
_INTERVALS = 16  # for power-of-two rounding: up to 2 MiB, from 2 to 4 MiB, and so on
_PREFIX = "allocator."

_IN_VARIABLE = ("expandable_segments", "max_split_size_mb", "garbage_collection_threshold", "roundup_power2_divisions")
KEYS = tuple(_PREFIX + name for name in (*_IN_VARIABLE, "memory_fraction"))
"""The keys of `gpudash.settings` that the model follows."""


@dataclass(frozen=True)
class AllocatorOptions:
    """One configuration of the allocator. A number that is 0 is off."""

    expandable_segments: bool = False
    max_split_size_mb: int = 0
    garbage_collection_threshold: float = 0.0
    roundup_power2_divisions: int | tuple[int, ...] = 0
    """A tuple has a number for each interval of sizes."""
    memory_fraction: float = 1.0
    others: tuple[tuple[str, str], ...] = ()
    """The rest of what was in torch's variable."""

    def with_settings(self, settings: Mapping[str, Any]) -> "AllocatorOptions":
        return replace(self, **{key.removeprefix(_PREFIX): value for key, value in settings.items() if key in KEYS})

    def changes_from(self, other: "AllocatorOptions") -> dict[str, Value]:
        values = ((key, *(getattr(each, key.removeprefix(_PREFIX)) for each in (self, other))) for key in KEYS)
        return {key: own for key, own, theirs in values if own != theirs}

    def label_against(self, recorded: "AllocatorOptions") -> str:
        """Names what differs from the recorded options, as in "expandable_segments=True"."""
        changes = self.changes_from(recorded).items()
        return ", ".join(f"{key.removeprefix(_PREFIX)}={value}" for key, value in changes) or "as recorded"

    def _mebibytes(self, name: str) -> int:
        text = dict(self.others).get(name, "")
        return int(text) * MIB if re.fullmatch(r"[1-9]\d{0,5}", text) else USUAL_LARGE_SEGMENT

    @property
    def large_segment(self) -> int:
        """The size of a segment that several large blocks share, and of a page of an expandable one."""
        return self._mebibytes("large_segment_size_mb")

    @property
    def most_unsplit_waste(self) -> int:
        return self._mebibytes("max_non_split_rounding_mb")

    @property
    def max_split(self) -> int:
        return self.max_split_size_mb * MIB or UNLIMITED

    @property
    def collects(self) -> bool:
        """Torch ignores the threshold unless a memory fraction is set."""
        return self.garbage_collection_threshold > 0 and self.memory_fraction < 1

    def rounded(self, sizes: Ints) -> Ints:
        """Gives the size of block that each request looks for."""
        sizes = sizes.clip(SMALLEST_BLOCK, 2 * LARGEST_SIZE)
        power = np.frexp(sizes)[1].astype(np.int64) - 1
        divisions = np.broadcast_to(self.roundup_power2_divisions, _INTERVALS)[(power - 20).clip(0, _INTERVALS - 1)]
        is_divided = (divisions > 1) & (sizes > SMALLEST_BLOCK * divisions)
        step = np.where(is_divided, (1 << power) // divisions.clip(1), SMALLEST_BLOCK)
        return -(-sizes // step) * step

    def segment_for(self, size: int) -> int:
        """Gives the size of the fixed segment that is made for a block."""
        if size <= LARGEST_SMALL_BLOCK:
            return SMALL_SEGMENT
        return self.large_segment if size < _LARGEST_SHARED_BLOCK else -(-size // SMALL_SEGMENT) * SMALL_SEGMENT

    def page(self, *, is_small: bool) -> int:
        """Gives what an expandable segment maps at a time."""
        return SMALL_SEGMENT if is_small else self.large_segment

    def assignment(self, variable: str) -> str:
        """Gives the shell's words that set these options, but for the memory fraction."""
        texts = {name: str(value) for name in _IN_VARIABLE if (value := getattr(self, name))}
        if isinstance(divisions := self.roundup_power2_divisions, tuple):
            listed = ",".join(f"{1 << power}:{each}" for power, each in enumerate(divisions))
            texts["roundup_power2_divisions"] = f"[{listed}]"
        text = ",".join(f"{name}:{value}" for name, value in (*texts.items(), *self.others))
        return f"{variable}={shlex.quote(text)}"


def number_in(fields: object, name: str, below: float) -> Any:
    """Reads a number from what a file states, and gives 0 for anything that torch would not have written."""
    value = fields.get(name) if isinstance(fields, dict) else None
    return value if isinstance(value, int | float) and 0 < value < below else 0


def stated_in(settings: Mapping[str, Any], *, has_mapped: bool, memory_fraction: float) -> AllocatorOptions:
    """Reads a snapshot's `allocator_settings`. An older one has none, and then its segments tell what they can."""
    by_interval = settings.get("roundup_power2_divisions")
    divisions = tuple(int(number_in(by_interval, str(1 << power), 1 << 20)) for power in range(_INTERVALS))
    given = re.findall(
        r"(?:^|,)([a-z]\w*):([\w.]+)(?=,|$)", str(settings.get("PYTORCH_CUDA_ALLOC_CONF")).replace(" ", "")
    )
    return AllocatorOptions(
        expandable_segments=settings.get("expandable_segments", has_mapped) is True,
        max_split_size_mb=int(number_in(settings, "max_split_size", UNLIMITED)) // MIB,
        garbage_collection_threshold=float(number_in(settings, "garbage_collection_threshold", 1)),
        roundup_power2_divisions=divisions if len(set(divisions)) > 1 else divisions[0],
        memory_fraction=memory_fraction,
        others=tuple((name, value) for name, value in given if name not in _IN_VARIABLE),
    )
