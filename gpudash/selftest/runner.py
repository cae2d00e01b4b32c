"""Runs each check in a child process, where a crash or a hang of the driver costs only that check."""

import json
import os
import platform
import subprocess
import sys
from dataclasses import dataclass

from gpudash.backend import devices, diagnosis, nvml, torch_access
from gpudash.model.errors import UnavailableError, UnknownDeviceError
from gpudash.model.result import table
from gpudash.model.units import printable
from gpudash.model.version import __version__
from gpudash.selftest.checks import CHECKS, Outcome, Target

_CHECK_SECONDS = 120
_ON_SIMULATOR = "This GPU is simulated, so these results say nothing of a real driver."


@dataclass(frozen=True)
class Report:
    machine: dict[str, str | None]
    outcomes: list[Outcome]

    @property
    def has_failed(self) -> bool:
        return any(each.result == "failed" for each in self.outcomes)

    @property
    def note(self) -> str | None:
        return _ON_SIMULATOR if "Simulated GPU" in (self.machine["gpu"] or "") else None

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
    """It refuses a machine on which no check could run."""
    installed, inventory = diagnosis.installed_torch(), nvml.inventory.get()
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
    command = [sys.executable, "-m", "gpudash.selftest", name, str(target.index), *["fill"] * target.may_fill]
    # The checks are of the native allocator as it comes, and are no job to publish.
    left_out = ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF", "GPUDASH_RUN")
    environment = {variable: value for variable, value in os.environ.items() if variable not in left_out}
    try:
        child = subprocess.run(
            command, env=environment, capture_output=True, errors="replace", timeout=_CHECK_SECONDS, check=False
        )
    except subprocess.TimeoutExpired:
        return Outcome(name, "failed", f"It hung, and was ended after {_CHECK_SECONDS} s.")
    if child.returncode:
        last_words = child.stderr.strip().rpartition("\n")[2]
        return Outcome(name, "failed", f"Its process ended with status {child.returncode}. {last_words}")
    return Outcome(**json.loads(child.stdout.strip().rpartition("\n")[2]))


def run(target: Target) -> Report:
    return Report(_describe_machine(target.index), [_run_in_child(name, target) for name in CHECKS])
