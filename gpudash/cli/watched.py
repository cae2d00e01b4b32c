"""What `gpudash run` does inside each process that it watches. A failure here never stops the job."""

import contextlib
import itertools
import json
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from gpudash.api.jobs import publish, serve_metrics
from gpudash.backend import identity
from gpudash.model.errors import ExistingFileError, GpudashError
from gpudash.recording.recorder import Recorder
from gpudash.sampling import lifecycle

VARIABLE = "GPUDASH_RUN"
"""The pid of the script, or 0 if the command is a launcher; a space; and the options as JSON."""


@dataclass(frozen=True, kw_only=True)
class Options:
    """The options of `gpudash run`, as they are passed on to each process."""

    record: str | None
    read_only: bool
    metrics_port: int | None
    metrics_host: str


def tagged(path: Path, tag: str) -> Path:
    return path.with_name(f"{path.stem}.{tag}{path.suffix}")


def _record(path: Path) -> None:
    if identity.is_one_of_several() and (rank := identity.rank()) is not None:
        path = tagged(path, f"rank{rank}")
    # A restarted rank or a second process finds the name taken, and one that calls exec finds its own pid's taken too.
    repeats = (tagged(path, f"pid{os.getpid()}" + f"-{number}" * (number > 1)) for number in itertools.count(1))
    for candidate in itertools.chain([path], repeats):
        with contextlib.suppress(ExistingFileError):
            Recorder(candidate, overwrite=False)
            return


def _spawn_number() -> int:
    """A child of `multiprocessing` has no local rank to set its port apart, but it has a number, from 1."""
    processes = sys.modules.get("multiprocessing.process")
    if processes is None or identity.local_rank() is not None:
        return 0
    number = processes.current_process().name.rpartition("-")[2]
    return int(number) if number.isdecimal() else 0


def _attempt(action: Callable[[], object]) -> None:
    try:
        action()
    except GpudashError as error:
        sys.stderr.write(f"gpudash: {error} The job goes on.\n")


def _say_if_cut_short() -> None:
    if not lifecycle.is_exiting():
        sys.stderr.write("gpudash: the script called gpudash.stop(), so from here on it runs unwatched.\n")


def inherited_options() -> Options | None:
    text = os.environ.get(VARIABLE)
    return Options(**json.loads(text.partition(" ")[2])) if text else None


def start() -> None:
    options = inherited_options()
    assert options is not None
    lifecycle.call_on_stop(start, _say_if_cut_short)
    processes, helpers = (sys.modules.get(f"multiprocessing.{name}") for name in ("process", "util"))
    if processes and helpers and processes.parent_process():
        helpers.Finalize(None, lifecycle.at_exit, exitpriority=0)  # a forked child ends without running `atexit`
    _attempt(lambda: publish(read_only=options.read_only))
    if path := options.record:
        _attempt(lambda: _record(Path(path)))
    if port := options.metrics_port:
        _attempt(lambda: serve_metrics(port + _spawn_number(), host=options.metrics_host))
