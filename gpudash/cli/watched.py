"""What `gpudash run` does inside each process that it watches. A failure here never stops the job."""

import contextlib
import itertools
import json
import os
import shlex
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from gpudash.api.jobs import publish, serve_metrics
from gpudash.backend import identity
from gpudash.cli.summary import print_summary
from gpudash.model.errors import ExistingFileError, GpudashError
from gpudash.model.oom import OomDiagnosis
from gpudash.model.units import printable
from gpudash.recording.recorder import Recorder
from gpudash.sampling import lifecycle

T = TypeVar("T")

VARIABLE = "GPUDASH_RUN"
"""The pid of the script, or 0 if the command is a launcher; a space; and the options as JSON."""


@dataclass(frozen=True, kw_only=True)
class Options:
    """The options of `gpudash run`, as they are passed on to each process."""

    record: str | None
    read_only: bool
    metrics_port: int | None
    metrics_host: str
    quiet: bool = False
    summary: bool = False


def tagged(path: Path, tag: str) -> Path:
    return path.with_name(f"{path.stem}.{tag}{path.suffix}")


def _record(path: Path) -> Path:
    """Starts recording, and gives the name that the file got."""
    if identity.is_one_of_several() and (rank := identity.rank()) is not None:
        path = tagged(path, f"rank{rank}")
    # A restarted rank or a second process finds the name taken, and one that calls exec finds its own pid's taken too.
    repeats = (tagged(path, f"pid{os.getpid()}" + f"-{number}" * (number > 1)) for number in itertools.count(1))
    candidates = itertools.chain([path], repeats)
    while True:
        with contextlib.suppress(ExistingFileError):
            return Recorder(next(candidates), overwrite=False).path


def _spawn_number() -> int:
    """A child of `multiprocessing` has no local rank to set its port apart, but it has a number, from 1."""
    processes = sys.modules.get("multiprocessing.process")
    if processes is None or identity.local_rank() is not None:
        return 0
    number = processes.current_process().name.rpartition("-")[2]
    return int(number) if number.isdecimal() else 0


def _attempt(action: Callable[[], T]) -> T | None:
    try:
        return action()
    except GpudashError as error:
        sys.stderr.write(f"gpudash: {error} The job goes on.\n")
        return None


def _say_if_cut_short() -> None:
    if not lifecycle.is_exiting():
        sys.stderr.write("gpudash: the script called gpudash.stop(), so from here on it runs unwatched.\n")


def _print_oom(report: OomDiagnosis, recording: Path | None) -> None:
    rank = f"rank {identity.rank()}: " * identity.is_one_of_several()
    more = [f"The whole report: gpudash inspect {shlex.quote(str(recording))}"] * bool(recording)
    first, *rest = map(printable, [*report.in_brief(), *more])
    sys.stderr.write("\n  ".join([f"\ngpudash: {rank}{first}", *rest]) + "\n")  # at once, since ranks share stderr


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
    recording = _attempt(lambda: _record(Path(path))) if (path := options.record) else None
    if not options.quiet:
        lifecycle.on_fatal_oom.append(lambda report: _print_oom(report, recording))
    if options.summary:
        is_the_script = os.environ[VARIABLE].startswith(f"{os.getpid()} ")
        lifecycle.on_exit.append(lambda history: print_summary(history.parts(), is_the_script=is_the_script))
    if port := options.metrics_port:
        _attempt(lambda: serve_metrics(port + _spawn_number(), host=options.metrics_host))
