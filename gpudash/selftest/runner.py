"""Runs each check in a child process, where a crash or a hang of the driver costs only that check."""

import json
import platform
import subprocess
import sys
from dataclasses import dataclass

from gpudash.backend import devices, diagnosis
from gpudash.backend.drivers.selected import driver
from gpudash.backend.torch import torch_access
from gpudash.model import child_python
from gpudash.model.errors import UnavailableError, UnknownDeviceError
from gpudash.model.text_tables import table
from gpudash.model.units import printable
from gpudash.model.version import __version__
from gpudash.selftest.checks import CHECKS, Outcome, Target, is_simulated, run_check

_CHECK_SECONDS = 120
# The checks are of torch as it comes.
_LEFT_OUT = (
    "CUDA_LAUNCH_BLOCKING",
    "PYTORCH_ALLOC_CONF",
    "PYTORCH_CUDA_ALLOC_CONF",
    "PYTORCH_NO_CUDA_MEMORY_CACHING",
)
_OUTCOME = "gpudash's outcome: "
_ON_SIMULATOR = "This GPU is simulated, so these results say nothing of a real driver."


@dataclass(frozen=True)
class SelftestReport:
    """The machine, and the outcome of every check on it."""

    machine: dict[str, str | None]
    outcomes: list[Outcome]

    @property
    def has_failed(self) -> bool:
        return any(each.result == "failed" for each in self.outcomes)

    @property
    def note(self) -> str | None:
        return _ON_SIMULATOR if is_simulated(self.machine["gpu"] or "") else None

    def as_json(self) -> str:
        checks = [each._asdict() for each in self.outcomes]
        return json.dumps({"machine": self.machine, "note": self.note, "checks": checks}, indent=2)

    def as_text(self) -> str:
        heading = ", ".join(
            f"{name.replace('_cuda', ' CUDA')} {value}" for name, value in self.machine.items() if value
        )
        rows = table([list(each) for each in self.outcomes], ["Check", "Result", "Detail"])
        return "\n\n".join(filter(None, [printable(heading), rows, self.note]))


def _describe_machine(index: int) -> dict[str, str | None]:
    """Gives the facts at the head of the report, and refuses a machine on which no check could run."""
    installed, inventory = diagnosis.installed_torch(), driver.inventory()
    if installed["torch"] is None:
        raise UnavailableError("There is nothing to test: torch is not installed in this Python.")
    if too_old := torch_access.why_too_old(installed["torch"]):
        raise UnavailableError(f"There is nothing to test: {too_old}.")
    name = None
    if not diagnosis.is_rocm():
        if installed["torch_cuda"] is None:
            raise UnavailableError(f"There is nothing to test: torch {installed['torch']} was built without CUDA.")
        try:
            name = devices.resolve(index).name
        except UnknownDeviceError:
            if inventory.cards or inventory.no_gpu:  # otherwise NVML is at fault, and CUDA may still work
                raise
    versions = {"gpudash": __version__, "python": platform.python_version(), "platform": platform.platform()}
    return versions | installed | {"driver": inventory.driver_version, "gpu": name}


def _run_in_child(name: str, target: Target) -> Outcome:
    command = [*child_python.command(__name__, "child"), name, str(target.index), *["fill"] * target.may_fill]
    environment = child_python.environment(*_LEFT_OUT)
    try:
        ended = subprocess.run(
            command, env=environment, capture_output=True, errors="replace", timeout=_CHECK_SECONDS, check=False
        )
    except subprocess.TimeoutExpired:
        return Outcome(name, "failed", f"It hung, and was ended after {_CHECK_SECONDS} s.")
    _, found, rest = ended.stdout.rpartition(_OUTCOME)
    if ended.returncode or not found:
        last_words = ended.stderr.strip().rpartition("\n")[2]
        return Outcome(name, "failed", f"Its process ended with status {ended.returncode}. {last_words}")
    return Outcome(**json.loads(rest.partition("\n")[0]))


def child() -> None:
    """The process for one check. Libraries can print before and after it, so its outcome has a prefix."""
    name, index, *options = sys.argv[1:]
    outcome = run_check(name, Target(int(index), may_fill="fill" in options))
    sys.stdout.write(f"{_OUTCOME}{json.dumps(outcome._asdict())}\n")


def run(target: Target) -> SelftestReport:
    return SelftestReport(_describe_machine(target.index), [_run_in_child(name, target) for name in CHECKS])
