"""Reads a snapshot file in a process of its own.

That keeps a bad file from harming the caller, and a large one from holding its GIL or leaving gigabytes in its heap.
"""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import IO

from gpudash.files.decode import MAX_BYTES, TOO_DEEP
from gpudash.model.errors import FileFormatError, UnavailableError, file_error
from gpudash.model.units import GIB

_CAUSE_BY_SIGNAL = {
    "SIGSEGV": TOO_DEEP,
    "SIGXCPU": "reading it takes far longer than for a snapshot of its size",
    "SIGKILL": "its reader was killed, probably for lack of memory",
}


def _start(file: IO[bytes]) -> "subprocess.Popen[bytes]":
    environment = {name: value for name, value in os.environ.items() if name != "GPUDASH_RUN"}
    environment |= {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-P", "-m", "gpudash.files.reader"]
    return subprocess.Popen(command, stdin=file, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=environment)


def _refusal(path: Path, cause: str) -> FileFormatError:
    return FileFormatError(f"Cannot open {path}: {cause}.")


def _result(reader: "subprocess.Popen[bytes]", path: Path, on_progress: Callable[[float], None]) -> bytes:
    assert reader.stdout
    assert reader.stderr
    for line in reader.stdout:
        if not line.startswith(b'{"'):  # a sitecustomize may print
            continue
        message = json.loads(line)
        if "refusal" in message:
            raise _refusal(path, message["refusal"])
        if "progress" in message:
            on_progress(message["progress"])
        elif (packed := reader.stdout.read()) and reader.wait() == 0:
            return packed
    complaint = reader.stderr.read().decode(errors="replace").strip().rpartition("\n")[2]
    for name, cause in _CAUSE_BY_SIGNAL.items():
        if -reader.wait() == getattr(signal, name, None):
            raise _refusal(path, cause)
    raise UnavailableError(f"The reader of {path} ended with status {reader.returncode}. {complaint}")


def load_packed(path: Path, on_progress: Callable[[float], None], meanwhile: Callable[[], object]) -> bytes:
    """Gives packed `Tables`. Progress runs from 0 to 1. `meanwhile` is work to overlap with the reading."""
    try:
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_size > MAX_BYTES:
                raise _refusal(path, f"it is larger than {MAX_BYTES // GIB} GiB, which is the limit")
            reader = _start(file)
    except OSError as error:
        raise file_error("read", path, error) from None
    with reader:
        try:
            meanwhile()
            return _result(reader, path, on_progress)
        finally:
            reader.kill()
