"""`gpudash run`. It becomes the command, so arguments, signals, output and exit status are simply the command's."""

import glob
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

from gpudash.cli.watched import VARIABLE, Options, inherited_options, tagged
from gpudash.live import locks
from gpudash.model.errors import ExistingFileError, FileAccessError, MissingFileError, file_error
from gpudash.remote import metrics_server, sockets

_BOOT = Path(__file__).with_name("boot")
_LAUNCHER_MODULES = re.compile(
    r"torch\.distributed\.(run|launch)|accelerate\.commands\.launch|deepspeed\.launcher\.\w+"
)


def _resolve(words: Sequence[str]) -> list[str]:
    """A program is looked for beside this Python first, so that an inactive environment's torchrun is found."""
    first = Path(words[0])
    is_program = first.suffix != ".py" and first.is_file() and os.access(first, os.X_OK)
    if first.suffix == ".sh" and first.is_file() and not is_program:
        raise FileAccessError(f"Cannot run {first}: it is not executable. Try: gpudash run bash {first}")
    if words[0].startswith("-") or first.suffix == ".py" or (first.exists() and not is_program):
        if not words[0].startswith("-") and not first.exists():
            raise MissingFileError(f"Cannot run {first}: No such file or directory.")
        return [sys.executable, *words]
    search_path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    program = shutil.which(words[0], path=search_path) or (str(first.absolute()) if is_program else None)
    if program is None:
        raise MissingFileError(f"Cannot run {first}: it is neither a file nor a program on PATH.")
    return [program, *words[1:]]


def _is_the_script(command: Sequence[str]) -> bool:
    is_python = re.fullmatch(r"python[\d.]*t?", Path(command[0]).name)
    return bool(is_python) and not any(map(_LAUNCHER_MODULES.fullmatch, command[1:5]))


def _clear_the_way(path: Path, *, overwrite: bool) -> None:
    """Ranks never overwrite, or a restart would erase the record of the crash. So old files go here, or not at all."""
    if path.is_dir():
        raise ExistingFileError(f"{path} is a folder. Give the recording a file's name.")
    pattern = Path(glob.escape(path.name))
    tags = re.compile(rf"{re.escape(path.stem)}(\.rank\d+)?(\.pid\d+)?{re.escape(path.suffix)}")
    taken = [old for old in [path, *path.parent.glob(tagged(pattern, "*").name)] if tags.fullmatch(old.name)]
    if locks.is_claimed(path):
        raise ExistingFileError(f"{path} is being recorded to by another process. Choose another name.")
    # On a shared file system, ranks on other nodes may have started already.
    taken = sorted(old for old in taken if os.path.lexists(old) and not locks.is_claimed(old))
    if taken and not overwrite:
        raise ExistingFileError(f"{taken[0]} exists. Choose another name, or pass --overwrite.")
    try:
        tempfile.TemporaryFile(dir=path.parent).close()
        for old in taken:
            if old.exists() and not (old.is_file() or old.is_symlink()):
                raise ExistingFileError(f"{old} exists and is not a file. Choose another name.")
            old.unlink(missing_ok=True)
    except ExistingFileError:
        raise
    except OSError as error:
        raise file_error("write", path, error) from None


def run(words: Sequence[str], options: Options, *, overwrite: bool) -> NoReturn:
    command = _resolve(words)
    sockets.folder()
    if options.metrics_port:
        metrics_server.check_installed()  # before the job starts
    if options.record:
        _clear_the_way(Path(options.record), overwrite=overwrite)
    if outer := inherited_options():  # a launcher script may use `gpudash run` itself
        options = replace(
            options if options.metrics_port else outer,
            record=options.record or outer.record,
            read_only=options.read_only or outer.read_only,
        )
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
