"""What one combination of settings did to a function."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from gpudash.model.result import Result
from gpudash.model.settings import Value
from gpudash.model.units import format_duration, format_field

Verdict = Literal["baseline", "faster", "slower", "within noise"]


@dataclass(frozen=True, kw_only=True, repr=False)
class Trial(Result):
    """What one combination of settings did to the function that `compare` ran.

    Attributes:
        name: The function's, if several were given by name.
        time_ratio: Its time over the baseline's, as the median over the rounds.
        time_ratio_interval: That ratio's range at 99% confidence. The baseline's own is against a second series of
            itself.
        peak_bytes: The most that one call added to what was allocated before it.
        max_difference: The largest absolute difference between its result and the baseline's.
        relative_difference: That, over the largest magnitude in the baseline's result.
    """

    settings: Mapping[str, Value]
    median_seconds: float
    lower_quartile_seconds: float
    upper_quartile_seconds: float
    time_ratio: float
    time_ratio_interval: tuple[float, float]
    verdict: Verdict
    peak_bytes: int | None
    max_difference: float | None
    relative_difference: float | None
    samples_seconds: tuple[float, ...]
    name: str | None = None

    def shown_fields(self) -> dict[str, str]:
        quartiles = f"{format_duration(self.lower_quartile_seconds)} to {format_duration(self.upper_quartile_seconds)}"
        difference = "-" if self.max_difference is None else f"{self.max_difference:.3g}"
        if self.relative_difference:
            difference += f" ({self.relative_difference:.2g} relative)"
        named = {} if self.name is None else {"function": self.name}
        return {key: str(value) for key, value in (named | dict(self.settings)).items()} | {
            "median": format_duration(self.median_seconds),
            "middle half": quartiles,
            "time": "baseline" if self.verdict == "baseline" else f"{self.time_ratio - 1:+.1%}, {self.verdict}",
            "peak": format_field("peak_bytes", self.peak_bytes),
            "difference": difference,
        }
