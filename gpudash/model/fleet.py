"""The ranks of many machines, as Prometheus has them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from gpudash.model.job import Job
from gpudash.model.result import Result, Results
from gpudash.model.units import format_field, format_time


def silence_of(last_report_time: float) -> str:
    return f"has not reported since {format_time(last_report_time)}"


@dataclass(frozen=True, kw_only=True, repr=False)
class FleetRank(Job):
    """A rank that Prometheus scrapes. It has the fields of a `Job`, and says where it runs.

    Attributes:
        run: The name that all ranks of its run have.
        instance: The address that Prometheus scrapes.
        command: The script's file name. Its arguments can hold secrets, so they are not exported.
        utilization_percent: The mean over its GPUs and the last minute.
        total_bytes: The memory of its GPUs.
        is_answering: False if it has stopped reporting. It then has no present figures.
        last_report_time: When it was last scraped with success, in Unix seconds.
        last_step_time: When its last step ended. A rank that hangs goes on reporting, and only this tells.
    """

    pid: int | None  # type: ignore[assignment]
    run: str
    host: str
    instance: str
    last_report_time: float
    last_step_time: float | None = None
    total_bytes: int | None = None

    def shown_fields(self) -> dict[str, str]:
        shown = super().shown_fields()
        silence = () if self.is_answering else (silence_of(self.last_report_time),)
        return {
            "run": self.run,
            "rank": shown["rank"],
            "host": self.host,
            "gpus": ", ".join(self.gpu_labels) or "-",
            "busy": shown["utilization_percent"],
            "reserved": shown["reserved_bytes"],
            "step": shown["step"],
            "oddities": "; ".join(self.oddities or silence),
        }


@dataclass(frozen=True, kw_only=True, repr=False)
class OtherGpu(Result):
    """A GPU that NVIDIA's dcgm-exporter reports, and that no rank of the fleet uses.

    Attributes:
        nvml_index: The index that nvidia-smi shows.
        pod: The Kubernetes pod that has it, if there is one.
    """

    host: str
    nvml_index: int | None
    name: str | None
    uuid: str
    utilization_percent: int | None
    used_bytes: int | None
    pod: str | None = None

    def shown_fields(self) -> dict[str, str]:
        names = ("host", "nvml_index", "name", "utilization_percent", "used_bytes", "pod")
        return {name: format_field(name, getattr(self, name)) for name in names}


class Fleet(Results[FleetRank]):
    """A list of ranks, each run's together and in rank order. It prints the odd ones first if it is long.

    Attributes:
        other_gpus: The GPUs that dcgm-exporter reports and that none of these ranks uses.
        warnings: What Prometheus said about its answers, such as that they are partial.
    """

    def __init__(
        self,
        ranks: Iterable[FleetRank] = (),
        note: str | None = None,
        *,
        other_gpus: Iterable[OtherGpu] = (),
        warnings: Iterable[str] = (),
    ) -> None:
        super().__init__(ranks, note)
        self.other_gpus, self.warnings = Results(other_gpus), tuple(warnings)

    def _in_printed_order(self) -> list[FleetRank]:
        return sorted(self, key=lambda rank: not rank.oddities)

    def _footnotes(self) -> list[str]:
        """The fields that lack a figure are many, and most are not printed, so only the reasons are."""
        names = ("reserved_bytes", "utilization_percent", "step_seconds")
        reasons = dict.fromkeys(rank.missing[name] for rank in self for name in names if name in rank.missing)
        return [
            *self._cut_note(),
            *(f"A rank has a dash where {each}." for each in reasons),
            *filter(None, [self.note]),
        ]

    def to_dict(self) -> dict[str, Any]:
        """Gives `items`, `note`, `other_gpus` and `warnings`, in the types that JSON has."""
        return super().to_dict() | {"other_gpus": self.other_gpus.to_dict()["items"], "warnings": list(self.warnings)}
