"""What a replay of an allocation history predicts."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gpudash.model.result import Result
from gpudash.model.settings import Value
from gpudash.model.units import format_change, format_field


@dataclass(frozen=True, kw_only=True, repr=False)
class ReplayPrediction(Result):
    """What a run would have reserved under other conditions. The public `WhatIf` describes the fields."""

    label: str
    settings: Mapping[str, Value] = field(hash=False)
    total_bytes: int | None
    fits: bool | None
    peak_reserved_bytes: int | None
    recorded_peak_reserved_bytes: int
    saves_bytes: int | None
    retries: int | None
    failed_at: float | None
    failed_when: str | None
    failed_request_bytes: int | None
    failed_site: str | None
    spare_bytes: int | None
    fidelity: float
    environment: str
    verdict: str
    note: str | None

    def shown_fields(self) -> dict[str, str]:
        fits = {True: "yes", False: f"no, fails {self.failed_when}", None: "unknown"}[self.fits]
        return {
            "settings": self.label,
            "peak reserved": format_field("peak_bytes", None if self.fits is False else self.peak_reserved_bytes),
            "change": format_change(-self.saves_bytes) if self.saves_bytes else "-",
            "fits": fits,
            "retries": format_field("retries", self.retries),
        }
