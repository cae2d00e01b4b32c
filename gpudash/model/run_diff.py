"""The rows of a comparison of two runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from gpudash.model.rank_files import FileKind
from gpudash.model.result import Result, Results, Row
from gpudash.model.settings import Value
from gpudash.model.snapshot import Growth
from gpudash.model.units import format_bytes, format_duration, format_field

Unit = Literal["bytes", "seconds"]
_FORMATS: dict[Unit, Callable[[float], str]] = {"bytes": format_bytes, "seconds": format_duration}


@dataclass(frozen=True, kw_only=True, repr=False)
class Change(Result):
    """One figure in two runs.

    Attributes:
        change_share: The change as a share of `before`, so 0.1 is a tenth more. It is `None` if `before` is 0.
        margin_share: How far `change_share` may be off through noise within the runs. It is `None` for an exact figure.
        outcome: "higher", "lower" or "no measurable change", or `None` if that cannot be told.
        is_checked: Whether `regressions()` and `--fail-above` look at this figure.
    """

    name: str
    unit: Unit
    before: float | None
    after: float | None
    change_share: float | None = None
    margin_share: float | None = None
    outcome: Literal["higher", "lower", "no measurable change"] | None = None
    is_checked: bool = False

    def shown_fields(self) -> dict[str, str]:
        before, after = ("-" if each is None else _FORMATS[self.unit](each) for each in (self.before, self.after))
        return {"figure": self.name, "before": before, "after": after, "change": self._shown_change()}

    def _shown_change(self) -> str:
        if self.change_share == 0:
            return "none"
        if self.outcome == "no measurable change":
            return (
                "within noise"
                if self.margin_share is None or self.margin_share >= 1
                else f"within ±{self.margin_share:.1%}"
            )
        if self.change_share is None:
            return self.outcome or "-"
        return f"{self.change_share:+.1%}" + ("" if self.margin_share is None else f" ± {self.margin_share:.1%}")


@dataclass(frozen=True, kw_only=True, repr=False)
class SetupChange(Row):
    """A setting or a version that differs between two runs."""

    name: str
    before: Value
    after: Value


@dataclass(frozen=True, kw_only=True, repr=False)
class KernelChange(Row):
    """The time and the runs of one kernel with its variants in two traces. They are for a step if both have steps."""

    name: str
    before_seconds: float
    after_seconds: float
    change_seconds: float
    before_runs: float
    after_runs: float

    def shown_fields(self) -> dict[str, str]:
        times = {name: format_duration(getattr(self, f"{name}_seconds")) for name in ("before", "after", "change")}
        times["change"] = f"+{times['change']}" if self.change_seconds > 0 else times["change"]
        return {
            "kernel": format_field("name", self.name),
            **times,
            "runs": f"{self.before_runs:.6g} to {self.after_runs:.6g}",
        }


@dataclass(frozen=True, kw_only=True)
class RunChanges:
    """All that differs between two files of one kind.

    Attributes:
        failures: What went wrong in the second run and not in the first, such as an OOM.
    """

    kind: FileKind
    figures: Sequence[Change]
    failures: Sequence[str] = ()
    phases: Sequence[Change] = ()
    settings: Sequence[SetupChange] = ()
    versions: Sequence[SetupChange] = ()
    call_sites_at_peak: Results[Growth] | None = None
    call_sites_at_end: Results[Growth] | None = None
    kernels: Sequence[KernelChange] = ()
    notes: Sequence[str] = ()
