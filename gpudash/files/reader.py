"""The process that `files.loader` starts. A file comes in on stdin; JSON lines of progress and then tables go out.

Even with no globals, a few bytes of pickle can ask for gigabytes, hash for years or overflow the C stack. So the
memory and time that this process may take grow only with the bytes that it has read.
"""

import contextlib
import gc
import json
import os
import signal
import sys
from typing import Any, cast

import psutil

from gpudash.analysis.snapshot.parse import parse
from gpudash.analysis.trace import chrome
from gpudash.analysis.trace.parse import parse as parse_trace
from gpudash.files.decode import decode
from gpudash.model.errors import FileFormatError
from gpudash.model.units import GIB, MIB

_FIRST_BYTES, _BYTES_PER_BYTE = GIB, 60  # real files take about 6
_FIRST_SECONDS, _BYTES_PER_SECOND = 4, MIB  # and are read at about 50 MiB a second
_READING_SHARE = 0.6
TOO_LARGE = "reading it takes more memory than the machine has, or far more than a real file of its size"


def _limit(name: str, value: int) -> None:
    if sys.platform != "win32":
        import resource  # noqa: PLC0415

        with contextlib.suppress(ValueError, OSError):  # a lower limit stands, or the system has none such
            resource.setrlimit(getattr(resource, name), (value, resource.getrlimit(getattr(resource, name))[1]))


def _say(**message: object) -> None:
    sys.stdout.buffer.write(json.dumps(message).encode() + b"\n")
    sys.stdout.buffer.flush()


def main() -> None:
    gc.disable()  # it would walk millions of dicts again and again, and triple the time
    size, own_bytes = os.fstat(sys.stdin.fileno()).st_size, psutil.Process().memory_info().vms
    _limit("RLIMIT_CORE", 0)
    if sys.platform != "win32":  # one of our threads may have started this, and the limit on time is a signal
        signal.pthread_sigmask(signal.SIG_SETMASK, ())

    def on_read(read: int, unpacked: int) -> None:
        _limit("RLIMIT_AS", own_bytes + _FIRST_BYTES + _BYTES_PER_BYTE * unpacked)
        _limit("RLIMIT_CPU", _FIRST_SECONDS + unpacked // _BYTES_PER_SECOND)
        _say(progress=_READING_SHARE * read / max(size, read, 1))

    def on_parsed(done: int, total: int) -> None:
        _say(progress=_READING_SHARE + (1 - _READING_SHARE) * done / max(total, 1))

    try:
        raw = decode(cast("Any", sys.stdin.buffer), on_read, chrome.from_text)
        if trace := chrome.from_value(raw):
            kind, packed = "trace", parse_trace(trace).pack()
        else:
            kind, packed = "snapshot", parse(raw, on_parsed, is_brief="--brief" in sys.argv).pack()
    except (FileFormatError, OSError) as error:
        _say(refusal=str(error))
    except MemoryError:
        _say(refusal=TOO_LARGE)
    else:
        _say(kind=kind, length=len(packed))
        sys.stdout.buffer.write(packed)
        sys.stdout.buffer.flush()
    os._exit(0)  # freeing every dict would take a fifth as long again
