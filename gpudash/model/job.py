"""A published process, as a list of them shows it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gpudash.model.result import Result
from gpudash.model.settings import Value


@dataclass(frozen=True, kw_only=True, repr=False)
class Job(Result):
    """Memory is summed over the GPUs that it has allocated on, and utilization is their mean."""

    pid: int
    command: str
    rank: int | None = None
    group: str | None = None
    """The same for all ranks of one run."""
    read_only: bool = False
    ended: bool = False
    gpus: tuple[int, ...] = ()
    """The indices that nvidia-smi shows, or CUDA's where NVML does not list the GPU."""
    utilization_percent: float | None = None
    """The mean over the last 10 s."""
    allocated_bytes: int | None = None
    reserved_bytes: int | None = None
    oom_count: int | None = None
    throttle_reasons: tuple[str, ...] = ()
    oddities: tuple[str, ...] = ()
    """How this rank stands out from the others of its run."""
    differing_settings: Mapping[str, Value] = field(default_factory=dict, hash=False)
    """Its value of each setting on which the ranks disagree."""

    def shown_fields(self) -> dict[str, str]:
        shown = super().shown_fields()
        names = ("pid", "rank", "command", "gpus", "utilization_percent", "reserved_bytes", "oddities")
        return {name: shown[name] for name in names}
