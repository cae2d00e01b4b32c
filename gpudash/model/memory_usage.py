"""Where a GPU's memory went: its parts, its holders, and what looks wrong."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from gpudash.model.errors import InvalidArgumentError, briefly
from gpudash.model.result import Result, Results, Row
from gpudash.model.units import format_bytes, format_field

_SHARERS_SHOWN = 4
_LONGEST_SHOWN_LINE = 300
# The name is released, so it stays. To a CUDA user, though, "pinned" means page-locked host memory.
_LABELS = {"cached, pinned": "cached, fragmented"}


@dataclass(frozen=True, kw_only=True, repr=False)
class Part(Row):
    """One part of a GPU's memory, such as the tensors or the cache.

    Attributes:
        size_bytes: `None` if it is not known.
        basis: Whether it was measured, derived from other figures, or is unknown.
        note: What it is, or why it is not known.
    """

    name: str
    size_bytes: int | None
    basis: Literal["measured", "derived", "unknown"]
    note: str

    def shown_fields(self) -> dict[str, str]:
        return super().shown_fields() | {"name": _LABELS.get(self.name, self.name)}


@dataclass(frozen=True, kw_only=True, repr=False)
class Breakdown(Result):
    """A GPU's memory in parts. `breakdown["free"]` picks one by its name.

    Attributes:
        parts: The known ones add up to `total_bytes`, and without the free and the driver's own, to `used_bytes`.
    """

    device: int | None
    used_bytes: int | None
    total_bytes: int | None
    parts: tuple[Part, ...]
    note: str | None = None

    def __getitem__(self, name: str) -> Part:
        labels = [_LABELS.get(part.name, part.name) for part in self.parts]
        for part, label in zip(self.parts, labels, strict=True):
            if name in (part.name, label):
                return part
        raise InvalidArgumentError(f"There is no part {briefly(name)}. The parts are: {'; '.join(labels)}.")

    def __iter__(self) -> Iterator[Part]:
        return iter(self.parts)

    def _listed(self) -> Results[Part]:
        used, total = (format_field(name, getattr(self, name)) for name in ("used_bytes", "total_bytes"))
        driver = None if self.total_bytes is None else f"The driver reports {used} used of {total}."
        return Results(self.parts, " ".join(filter(None, [driver, self.note])) or None)

    def __repr__(self) -> str:
        return repr(self._listed())

    def _repr_html_(self) -> str:
        return self._listed()._repr_html_()


@dataclass(frozen=True, kw_only=True, repr=False)
class Holder(Row):
    """A name that keeps GPU memory alive, such as a variable or a stored traceback.

    Attributes:
        size_bytes: Of the blocks that are counted here. Each is counted once, under the name that suits it best.
        bytes_by_use: Its bytes by what they are, such as parameters or gradients.
        shared_with: The other names that keep some of it alive.
        release: The code that would free it all, or `None` if running code still holds some of it.
    """

    name: str
    size_bytes: int
    kind: Literal["variable", "local", "output", "traceback", "library", "cycle", "workspace", "unattributed"]
    bytes_by_use: Mapping[str, int] = field(default_factory=dict, hash=False)
    shared_with: tuple[str, ...] = ()
    shared_bytes: int = 0
    release: str | None = None
    note: str | None = None

    def shown_fields(self) -> dict[str, str]:
        uses = [f"{use} {format_bytes(size)}" for use, size in self.bytes_by_use.items()]
        unshown = len(self.shared_with) - _SHARERS_SHOWN
        holds = ", ".join(uses if len(uses) > 1 else self.bytes_by_use)
        release = (self.release or "").replace("\n", " | ")
        return {
            "name": self.name,
            "size_bytes": format_bytes(self.size_bytes),
            "holds": holds,
            "shared_with": ", ".join(self.shared_with[:_SHARERS_SHOWN]) + f" and {unshown} more" * (unshown > 0),
            "release": release if len(release) <= _LONGEST_SHOWN_LINE else "too long to show; see its .release",
            "note": self.note or "",
        }


@dataclass(frozen=True, kw_only=True, repr=False)
class Pin(Row):
    """A live block that keeps the free memory around it from going back to the driver. It is not pinned host memory.

    Attributes:
        segment_bytes: The size of its segment.
        free_bytes: What is free in that segment.
        site: The line that allocated it, if that was recorded.
        holder: The name that holds it, if one was found.
    """

    address: int
    size_bytes: int
    segment_bytes: int
    free_bytes: int
    site: str | None
    holder: str | None = None

    def __str__(self) -> str:
        whose = "; ".join(
            filter(None, [self.holder and f"held by {self.holder}", self.site and f"made at {self.site}"])
        )
        whose = whose and f" ({whose})"
        return (
            f"The {format_bytes(self.size_bytes)} block at {self.address:#x}{whose} keeps a segment of "
            f"{format_bytes(self.segment_bytes)} reserved, with {format_bytes(self.free_bytes)} free."
        )


@dataclass(frozen=True, kw_only=True, repr=False)
class Finding(Row):
    """Something in a run that is worth a look, with the evidence for it and what to do.

    Attributes:
        device_key: The `key` of its GPU.
    """

    kind: Literal["climbing", "retries", "stranded", "throttled", "idle"]
    device_key: str
    text: str
    evidence: str
    advice: str

    def shown_fields(self) -> dict[str, str]:
        return {"text": self.text, "evidence": self.evidence, "advice": self.advice}
