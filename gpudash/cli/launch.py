"""`gpudash run`. It becomes the command, so arguments, signals, output and exit status are simply the command's."""

import json
import os
import re
import shutil
import signal
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

import click

from gpudash.cli.watched import VARIABLE, Options, inherited_options
from gpudash.files.inputs import InputFile
from gpudash.files.rank_names import recordings_of
from gpudash.model.errors import ExistingFileError, FileAccessError, GpudashError, MissingFileError, file_error
from gpudash.recording import file_locks
from gpudash.recording.recording_file import is_recording
from gpudash.remote import metrics_server
from gpudash.sources import sockets

_BOOT = Path(__file__).with_name("boot")
_LAUNCHER_MODULES = re.compile(
    r"torch\.distributed\.(run|launch)|accelerate\.commands\.launch|deepspeed\.launcher\.\w+"
)


def _resolve(words: Sequence[str]) -> list[str]:
    """A program is the one that a shell would run, or else the one beside this Python. Anything else is Python's."""
    first = Path(words[0])
    if words[0].startswith("-") or (first.suffix == ".py" and first.exists()):
        return [sys.executable, *words]
    search_path = os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent)])
    if program := shutil.which(words[0], path=search_path) or shutil.which(str(first.absolute())):
        return [program, *words[1:]]
    if first.suffix == ".sh" and first.is_file():
        raise FileAccessError(f"Cannot run {first}: it is not executable. Try: gpudash run bash {first}")
    if first.exists():
        return [sys.executable, *words]
    why = "No such file or directory" if first.suffix == ".py" else "it is neither a file nor a program on PATH"
    raise MissingFileError(f"Cannot run {first}: {why}.")


def _isolating_option(command: Sequence[str]) -> str | None:
    """One of Python's own options that keeps it from reading PYTHONPATH or from running `sitecustomize`."""
    words = iter(command[1:])
    for word in words:
        if not (options := re.fullmatch(r"-([^-cmWX]*)([cmWX]?)(.*)", word)):
            break
        if found := re.search("[EIS]", options[1]):
            return f"-{found[0]}"
        if options[2] in ("c", "m"):
            break
        if options[2] and not options[3]:  # its value is the next word
            next(words, None)
    return None


def _is_the_script(command: Sequence[str]) -> bool:
    is_python = re.fullmatch(r"python[\d.]*t?", Path(command[0]).name)
    return bool(is_python) and not any(map(_LAUNCHER_MODULES.fullmatch, command[1:5]))


def _is_recording(path: Path) -> bool:
    try:
        return is_recording(InputFile(path))
    except GpudashError:
        return False


def _may_be_replaced(old: Path) -> bool:
    """A recording, even a damaged one, or something that holds nothing. A forgotten name must not cost the script."""
    if not old.exists():  # a link that leads nowhere
        return True
    return old.is_file() and (old.suffix == ".gpudash" or _is_recording(old) or not old.stat().st_size)


def _clear_the_way(path: Path, *, overwrite: bool) -> None:
    """Ranks never overwrite, or a restart would erase the record of the crash. So old files go here, or not at all."""
    if path.is_dir():
        raise ExistingFileError(f"{path} is a folder. Give the recording a file's name.")
    if file_locks.is_claimed(path):
        raise ExistingFileError(f"{path} is being recorded to by another process. Choose another name.")
    # On a shared file system, ranks on other nodes may have started already.
    taken = sorted(old for old in recordings_of(path) if not file_locks.is_claimed(old))
    if taken and not overwrite:
        raise ExistingFileError(f"{taken[0]} exists. Choose another name, or pass --overwrite.")
    if precious := next((old for old in taken if not _may_be_replaced(old)), None):
        raise ExistingFileError(f"{precious} is not a recording, so --overwrite leaves it alone. Choose another name.")
    try:
        tempfile.TemporaryFile(dir=path.parent).close()
        for old in taken:
            old.unlink(missing_ok=True)
    except OSError as error:
        raise file_error("write", path, error) from None


def run(words: Sequence[str], options: Options, *, overwrite: bool) -> NoReturn:
    command = _resolve(words)
    sockets.folder()
    sockets.pass_on_folder()
    if options.metrics_port:
        metrics_server.check_installed()  # before the job starts
    if options.record:
        _clear_the_way(Path(options.record), overwrite=overwrite)
    if outer := inherited_options():  # a launcher script may use `gpudash run` itself
        options = replace(
            options if options.metrics_port else outer,
            record=options.record or outer.record,
            read_only=options.read_only or outer.read_only,
            quiet=options.quiet or outer.quiet,
            summary=options.summary or outer.summary,
        )
    if _is_the_script(command) and (option := _isolating_option(command)):
        click.echo(f"gpudash: this process runs unwatched: Python's {option} keeps gpudash from loading.", err=True)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and the command would inherit that
        signal.signal(number, signal.SIG_DFL)
    variables = {
        VARIABLE: f"{os.getpid() if _is_the_script(command) else 0} {json.dumps(vars(options))}",
        "PYTHONPATH": os.pathsep.join(filter(None, [str(_BOOT), os.environ.get("PYTHONPATH")])),
    }
    try:
        os.execve(command[0], command, os.environ | variables)
    except OSError as error:
        raise file_error("run", command[0], error) from None
