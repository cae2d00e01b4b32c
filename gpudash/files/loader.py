"""Reads a snapshot or a trace in a process of its own.

That keeps a bad file from harming the caller, and a large one from holding its GIL or leaving gigabytes in its heap.
"""

import json
import os
import signal
import subprocess
from collections.abc import Callable
from pathlib import Path
from subprocess import PIPE, STDOUT
from typing import NamedTuple

from typing_extensions import Self

from gpudash.files.decode import MAX_BYTES, TOO_DEEP
from gpudash.files.inputs import InputFile
from gpudash.files.progress import progress_bar
from gpudash.model import child_python
from gpudash.model.errors import FileFormatError, UnavailableError, file_error
from gpudash.model.units import GIB

_CAUSE_BY_SIGNAL = {
    "SIGSEGV": TOO_DEEP,
    "SIGXCPU": "reading it takes far longer than for a real file of its size",
    "SIGKILL": "its reader was killed, probably for lack of memory",
}


class Loaded(NamedTuple):
    """What a reader found in a file."""

    kind: str
    """Either "snapshot" or "trace"."""
    packed: bytes
    """Its tables."""


def _refusal(path: Path, cause: str) -> FileFormatError:
    return FileFormatError(f"Cannot open {path}: {cause}.")


class ReaderProcess:
    """A child process that reads one file. It begins at once, so the caller can do something else meanwhile. Use it in
    a `with` block.
    """

    def __init__(self, opened: InputFile, *, is_brief: bool = False) -> None:
        path = self.path = opened.path
        environment = child_python.environment() | {"OPENBLAS_NUM_THREADS": "1"}
        command = [*child_python.command("gpudash.files.reader", "main"), *["--brief"] * is_brief]
        try:
            file = opened.rewound()
            if os.fstat(file.fileno()).st_size > MAX_BYTES:
                raise _refusal(path, f"it is larger than {MAX_BYTES // GIB} GiB, which is the limit")
            self._reader = subprocess.Popen(command, stdin=file, stdout=PIPE, stderr=STDOUT, env=environment)
        except OSError as error:
            raise file_error("read", path, error) from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._reader:
            self._reader.kill()

    def result(self) -> Loaded:
        with progress_bar(self.path.name) as on_progress:
            return self.quiet_result(on_progress)

    def quiet_result(self, on_progress: Callable[[float], None] = lambda _: None) -> Loaded:
        output, last_line = self._reader.stdout, b""
        assert output
        for line in output:
            match json.loads(line) if line.startswith(b'{"') else None:  # Python's own complaints come here too
                case {"refusal": str(cause)}:
                    raise _refusal(self.path, cause)
                case {"progress": share}:
                    on_progress(share)
                case {"kind": str(kind), "length": int(length)} if len(packed := output.read(length)) == length:
                    return Loaded(kind, packed)
            last_line = line
        complaint, status = last_line.decode(errors="replace").strip(), self._reader.wait()
        for name, cause in _CAUSE_BY_SIGNAL.items():
            if -status == getattr(signal, name, None):
                raise _refusal(self.path, cause)
        raise UnavailableError(f"The reader of {self.path} ended with status {status}. {complaint}")
