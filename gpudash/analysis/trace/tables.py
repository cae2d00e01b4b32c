"""A trace as columns. Times are nanoseconds from its start, and `NONE` stands for no row and no value."""

import enum
from dataclasses import dataclass

from gpudash.analysis import packing
from gpudash.analysis.packing import Ints

NONE = -1
PER_SECOND = 1e9


class Kind(enum.IntEnum):
    """What a span is, such as a kernel, a copy or an operator."""

    KERNEL = 0
    COLLECTIVE = 1
    COPY = 2
    MEMSET = 3
    OPERATOR = 4
    WAIT = 5
    """A call to CUDA that waits for the GPU."""
    CALL = 6
    """Any other."""
    ANNOTATION = 7
    FUNCTION = 8


@dataclass
class Spans:
    """Stretches of work as columns."""

    start: Ints
    end: Ints
    kind: Ints
    name: Ints
    lane: Ints


@dataclass
class GpuWork(Spans):
    """The work on GPUs, ordered by lane and then by start."""

    launch: Ints
    """The host's row that launched it: the call, or failing that the operator."""
    size: Ints


@dataclass
class HostWork(Spans):
    """The work on the host, ordered by thread and then by start."""

    parent: Ints


@dataclass
class TraceTables:
    """A whole trace as columns, which can be packed into bytes."""

    gpu: GpuWork
    host: HostWork
    names: list[str]
    streams: list[list[int]]
    """The device and the stream of each of the GPU's lanes."""
    threads: list[str]
    gpu_names: dict[str, str]
    duration: int
    why_empty: str | None = None
    """Why there would be no kernels, if the file or a live capture tells."""
    warning: str | None = None
    rank: int | None = None

    def pack(self) -> bytes:
        return packing.pack(self)

    @classmethod
    def unpack(cls, packed: bytes) -> "TraceTables":
        found = packing.unpack(packed)
        return cls(**found | {"gpu": GpuWork(**found["gpu"]), "host": HostWork(**found["host"])})
