"""`gpudash status`: prints the system, the GPUs, the published jobs and what is wrong."""

import json
import platform
import queue
import threading
from dataclasses import dataclass

from gpudash.api.jobs import NONE_PUBLISHED, jobs
from gpudash.backend import devices, diagnosis, telemetry
from gpudash.backend.drivers.selected import driver
from gpudash.backend.system.survey import survey
from gpudash.backend.torch import torch_access
from gpudash.model.errors import GpudashError, warnings_ignored
from gpudash.model.gpu import Device, Telemetry, device_label
from gpudash.model.job import Job
from gpudash.model.result import to_plain
from gpudash.model.system import System
from gpudash.model.text_tables import table
from gpudash.model.units import format_field, printable
from gpudash.model.updates import Notice
from gpudash.model.version import __version__

_JOB_HEADINGS = ["Published", "Rank", "Command", "GPUs", "Busy", "Reserved", "Stands out", "Slowed by", "Step"]
_CUDA_TIMEOUT_SECONDS = 30.0


@dataclass(frozen=True)
class StatusReport:
    """All that `gpudash status` prints."""

    versions: dict[str, str | None]
    gpus: list[tuple[Device, Telemetry]]
    notices: list[Notice]
    jobs: list[Job]
    system: System | None


def _start_cuda(outcome: "queue.SimpleQueue[str | None]") -> None:
    try:
        torch_access.start_cuda()
        outcome.put(None)
    except GpudashError as error:
        outcome.put(str(error))


def _why_cuda_does_not_start() -> str | None:
    """Tries to start CUDA, and gives the reason if that fails.

    It uses a thread, because a broken driver can hang, and that is when this command is run.
    """
    try:
        if not torch_access.is_cuda_build() or diagnosis.finds_no_gpu(driver.inventory()):
            return None
    except GpudashError as error:
        return str(error)
    outcome: queue.SimpleQueue[str | None] = queue.SimpleQueue()
    threading.Thread(target=_start_cuda, args=[outcome], daemon=True).start()
    try:
        return outcome.get(timeout=_CUDA_TIMEOUT_SECONDS)
    except queue.Empty:
        return f"CUDA has not started after {_CUDA_TIMEOUT_SECONDS:.0f} s."


def gather(*, with_system: bool) -> StatusReport:
    inventory = driver.inventory()
    found = devices.join(inventory)
    gpus = list(zip(found, telemetry.read_all(found), strict=True))
    installed = diagnosis.installed_torch()
    versions = {"gpudash": __version__, "python": platform.python_version(), **installed}
    versions |= {"driver": inventory.driver_version, "driver_cuda": inventory.cuda_version}
    notices = diagnosis.notices(inventory, found) + diagnosis.installation_notices(installed, inventory)
    try:
        listed = jobs()
        published: list[Job] = listed
        if listed.note and listed.note != NONE_PUBLISHED:
            notices.append(Notice(level="warning", text=listed.note))
    except GpudashError as error:
        published, notices = [], [*notices, Notice(level="warning", text=str(error))]
    if with_system := with_system and not torch_access.why_too_old(installed["torch"]):
        with warnings_ignored():  # torch's, which say what the report does
            if trouble := _why_cuda_does_not_start():
                notices.append(Notice(level="warning", text=trouble))
    return StatusReport(versions, gpus, notices, published, survey() if with_system else None)


def as_json(report: StatusReport) -> str:
    gpus = [device.to_dict() | {"telemetry": reading} for device, reading in report.gpus]
    whole = {"versions": report.versions, "devices": gpus, "jobs": report.jobs, "notices": report.notices}
    return json.dumps(to_plain(whole | {"system": report.system}), indent=2)


def _gpu_row(device: Device, reading: Telemetry) -> list[str]:
    shown = reading.shown_fields()
    return [
        device_label(device) + " (hidden)" * (device.index is None),
        format_field("name", device.name),
        shown["utilization_percent"],
        f"{shown['used_bytes']} / {shown['total_bytes']}",
        f"{shown['power_watts']} / {shown['power_limit_watts']}",
        shown["temperature_celsius"],
        shown["throttle_reasons"],
    ]


def _overview(report: StatusReport) -> str:
    versions = ", ".join(
        f"{name.replace('_cuda', ' CUDA')} {value}" for name, value in report.versions.items() if value
    )
    gpus = [_gpu_row(device, reading) for device, reading in report.gpus]
    processes, remarks = [], dict.fromkeys(notice.text for notice in report.notices)
    for device, reading in report.gpus:
        for process in reading.processes or ():
            shown = process.shown_fields()
            processes.append([device_label(device), *(shown[name] for name in ("pid", "user", "name", "used_bytes"))])
        for result in (device, reading, *(reading.processes or ())):
            remarks |= dict.fromkeys(f"{device_label(device)}: {reason}." for reason in result.missing.values())
    sections = [
        printable(versions),
        gpus and table(gpus, ["GPU", "Name", "Busy", "Memory", "Power", "Temp", "Slowed by"]),
        processes and table(processes, ["GPU", "PID", "User", "Command", "Memory"]),
        report.jobs and table([list(job.shown_fields().values()) for job in report.jobs], _JOB_HEADINGS),
        "\n".join(map(printable, remarks)),
    ]
    return "\n\n".join(str(section) for section in sections if section)


def as_text(report: StatusReport) -> str:
    """What changes, and what is wrong, come last, where a terminal still shows them."""
    return f"{report.system!r}\n\n{_overview(report)}" if report.system else _overview(report)


def as_markdown(report: StatusReport) -> str:
    overview = "".join(f"    {line}\n" for line in _overview(report).splitlines())
    return f"{overview}\n{report.system.to_markdown()}" if report.system else overview
