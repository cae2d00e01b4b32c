"""What a search for the largest batch found."""

from dataclasses import dataclass

from gpudash.model.result import Result, Row
from gpudash.model.units import format_field


@dataclass(frozen=True, kw_only=True, repr=False)
class BatchRun(Row):
    """One call of the step that `largest_batch` made.

    Attributes:
        peak_bytes: The most that tensors took, or `None` if it ran out of memory.
    """

    size: int
    fits: bool
    peak_bytes: int | None

    def __repr__(self) -> str:
        return f"{self.size} ({format_field('peak_bytes', self.peak_bytes) if self.fits else 'out of memory'})"


@dataclass(frozen=True, kw_only=True, repr=False)
class BatchEstimate(Result):
    """The largest size that fits, and its memory. The public `LargestBatch` describes the fields."""

    size: int
    is_confirmed: bool
    size_from_first_step: int | None
    size_if_expandable: int | None
    device: int
    peak_bytes: int | None
    fixed_bytes: int | None
    growing_bytes: int | None
    available_bytes: int | None
    runs: tuple[BatchRun, ...]
    verdict: str
    note: str
