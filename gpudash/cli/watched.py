"""What `gpudash run` does inside each process that it watches. A failure here never stops the job."""

import json
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from gpudash.api.jobs import publish, serve_metrics
from gpudash.backend import identity
from gpudash.live.recorder import Recorder
from gpudash.model.errors import ExistingFileError, GpudashError

VARIABLE = "GPUDASH_RUN"
"""The pid of the script, or 0 if the command is a launcher; a space; and the options as JSON."""


@dataclass(frozen=True, kw_only=True)
class Options:
    record: str | None
    read_only: bool
    metrics_port: int | None
    metrics_host: str


def tagged(path: Path, tag: str) -> Path:
    return path.with_name(f"{path.stem}.{tag}{path.suffix}")


def _record(path: Path) -> None:
    if "LOCAL_RANK" in os.environ and (rank := identity.rank()) is not None:
        path = tagged(path, f"rank{rank}")
    try:
        Recorder(path, overwrite=False)
    except ExistingFileError:  # a restarted rank, or a second process of the same command
        Recorder(tagged(path, f"pid{os.getpid()}"), overwrite=False)


def _attempt(action: Callable[[], object]) -> None:
    try:
        action()
    except GpudashError as error:
        sys.stderr.write(f"gpudash: {error} The job goes on.\n")


def start() -> None:
    options = Options(**json.loads(os.environ[VARIABLE].partition(" ")[2]))
    _attempt(lambda: publish(read_only=options.read_only))
    if path := options.record:
        _attempt(lambda: _record(Path(path)))
    if port := options.metrics_port:
        _attempt(lambda: serve_metrics(port, host=options.metrics_host))
