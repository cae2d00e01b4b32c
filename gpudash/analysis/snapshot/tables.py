"""A snapshot as numpy columns, with each frame and each stack held once."""

import enum
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from typing_extensions import Self

from gpudash.analysis import packing
from gpudash.analysis.packing import Ints, Mask
from gpudash.model.snapshot import Frame

NO_STACK = 0
"""The id of the empty stack."""
ABSENT = -1


class Action(enum.IntEnum):
    """What a trace entry records.

    Torch's names, in upper case. Those that a later torch adds are numbered on from here.
    """

    ALLOC = 0
    FREE_REQUESTED = enum.auto()
    FREE_COMPLETED = enum.auto()
    SEGMENT_ALLOC = enum.auto()
    SEGMENT_FREE = enum.auto()
    SEGMENT_MAP = enum.auto()
    SEGMENT_UNMAP = enum.auto()
    OOM = enum.auto()
    SNAPSHOT = enum.auto()
    ANNOTATE = enum.auto()
    FREE = enum.auto()


class State(enum.IntEnum):
    """Whether a block is allocated, waiting to be freed or free."""

    INACTIVE = 0
    ACTIVE_ALLOCATED = enum.auto()
    ACTIVE_PENDING_FREE = enum.auto()


class Columns:
    """A dataclass whose fields are arrays of one length."""

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def __getitem__(self, rows: Ints | Mask) -> Self:
        return type(self)(**{name: column[rows] for name, column in vars(self).items()})

    def followed_by(self, other: Self) -> Self:
        theirs = vars(other)
        return type(self)(**{name: np.concatenate([column, theirs[name]]) for name, column in vars(self).items()})


@dataclass(frozen=True)
class Segments(Columns):
    """The memory that the allocator has taken from the driver, as columns."""

    device: Ints
    address: Ints
    size: Ints
    stream: Ints
    pool: Ints
    """An index into `Tables.pools`."""
    is_small: Ints
    is_expandable: Ints
    stack: Ints


@dataclass(frozen=True)
class Blocks(Columns):
    """The blocks of all segments, as columns."""

    segment: Ints
    address: Ints
    size: Ints
    requested: Ints
    state: Ints
    stack: Ints


@dataclass(frozen=True)
class Entries(Columns):
    """One device's trace, as columns."""

    action: Ints
    address: Ints
    """For an OOM, the bytes that the device had free."""
    size: Ints
    stream: Ints
    time_us: Ints
    stack: Ints
    pool: Ints
    compile_context: Ints
    """An index into `Tables.texts`, as is the next."""
    user_metadata: Ints
    forward_stack: Ints
    """An index into `Tables.forward_stacks`."""


class Annotation(NamedTuple):
    """The start or the end of a named stretch, such as an optimizer step."""

    name: str
    stage: str
    device: int
    time_us: int


@dataclass(frozen=True)
class Tables:
    """A whole snapshot as columns, which can be packed into bytes."""

    segments: Segments
    """Of every device, by device and address."""
    blocks: Blocks
    traces: list[Entries]
    """By device."""
    frames: list[Frame]
    stack_frames: Ints
    """The frames of all stacks end to end, each stack innermost first."""
    stack_ends: Ints
    pools: list[tuple[int, int]]
    """Torch's ids. The first is the default pool's."""
    actions: list[str]
    texts: list[str]
    forward_stacks: list[tuple[str, ...]]
    """Under `detect_anomaly()`, where the forward pass made a backward node. Kept only to be saved again."""
    annotations: list[Annotation]
    settings_json: str
    cells: list[tuple[str, str]]
    """File names, each with the name of the notebook cell that it stands for."""

    def frames_of(self, stack: int) -> list[int]:
        first = self.stack_ends[stack - 1] if stack else 0
        return self.stack_frames[first : self.stack_ends[stack]].tolist()  # type: ignore[no-any-return]

    def pack(self) -> bytes:
        return packing.pack(self)

    @classmethod
    def unpack(cls, packed: bytes) -> "Tables":
        fields: dict[str, Any] = packing.unpack(packed)
        fields["segments"], fields["blocks"] = Segments(**fields["segments"]), Blocks(**fields["blocks"])
        fields["traces"] = [Entries(**entries) for entries in fields["traces"]]
        kinds: dict[str, Any] = {
            "frames": Frame._make,
            "annotations": Annotation._make,
            "pools": tuple,
            "forward_stacks": tuple,
        }
        for name, kind in kinds.items():
            fields[name] = list(map(kind, fields[name]))
        return cls(**fields)
