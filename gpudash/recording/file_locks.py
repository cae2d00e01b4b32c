"""Tells a recording that is being written, perhaps on another node, from an old one."""

import contextlib
import errno
import sys
from pathlib import Path

if sys.platform != "win32":
    import fcntl


def claim(descriptor: int) -> None:
    """Locks a file until it is closed or the process dies. A forked child does not inherit this kind of lock."""
    if sys.platform != "win32":
        with contextlib.suppress(OSError):  # a file system without locks
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


def is_claimed(path: Path) -> bool:
    if sys.platform != "win32" and path.is_file():
        with contextlib.suppress(OSError), path.open("rb") as file:
            try:
                fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except OSError as error:
                return error.errno in (errno.EACCES, errno.EAGAIN)
    return False
