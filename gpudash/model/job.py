"""A published process, as a list of them shows it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gpudash.model.result import Result
from gpudash.model.settings import Value
from gpudash.model.units import format_duration

NOT_ANSWERING = "is not answering"


@dataclass(frozen=True, kw_only=True, repr=False)
class Job(Result):
    """A published process. Its memory is summed over the GPUs that it has allocated on.

    Attributes:
        group: The same for all ranks of one run.
        gpus: The indices that nvidia-smi shows, or CUDA's where NVML does not list the GPU.
        gpu_labels: The same GPUs as the job's own cards name them, such as "cuda:0 (GPU 1)".
        is_answering: False if it has sent nothing for 5 s. Such a job, like one that has ended, has no present figures.
        ending: How it ended, if it failed or was killed.
        costs: What is slowing it on gpudash's account, such as "recording history".
        utilization_percent: The mean over those GPUs and the last 10 s.
        step_seconds: The mean time of its latest steps, without pauses.
        oddities: How this rank stands out from the others of its run.
        differing_settings: Its value of each setting on which the ranks disagree.
    """

    pid: int
    command: str
    rank: int | None = None
    group: str | None = None
    read_only: bool = False
    ended: bool = False
    gpus: tuple[int, ...] = ()
    utilization_percent: float | None = None
    allocated_bytes: int | None = None
    reserved_bytes: int | None = None
    oom_count: int | None = None
    throttle_reasons: tuple[str, ...] = ()
    oddities: tuple[str, ...] = ()
    differing_settings: Mapping[str, Value] = field(default_factory=dict, hash=False)
    gpu_labels: tuple[str, ...] = ()
    is_answering: bool = True
    ending: str | None = None
    costs: tuple[str, ...] = ()
    step_seconds: float | None = None

    def shown_fields(self) -> dict[str, str]:
        shown = super().shown_fields()
        names = ("pid", "rank", "command", "gpus", "utilization_percent", "reserved_bytes", "oddities")
        step = "-" if self.step_seconds is None else format_duration(self.step_seconds)
        return {name: shown[name] for name in names} | {
            "gpus": shown["gpu_labels"],
            "costs": shown["costs"],
            "step": step,
        }
