"""Where published processes listen: a Unix socket each, in a folder that only this user can enter."""

import contextlib
import functools
import os
import socket
import stat
import struct
import sys
from pathlib import Path

from gpudash.backend.python.descriptors import Socket
from gpudash.model.errors import UnavailableError

PROTOCOL = 1
MAX_LINE_BYTES = 64 << 20
MAX_COMMAND_BYTES = 4096
BRIEF_SECONDS = 10.0
"""How much history a viewer gets that only lists jobs."""
# A script may have restored SIGPIPE's default, and then writing to a viewer that has died would kill it.
SEND_FLAGS = getattr(socket, "MSG_NOSIGNAL", 0)

_VARIABLE = "GPUDASH_RUNTIME_DIR"


@functools.cache
def _absolute(path: str) -> Path:
    """Resolves a path once, so that a script that changes its working folder keeps its sockets where they were."""
    return Path(path).expanduser().absolute()


def pass_on_folder() -> None:
    """Makes a relative folder mean the same in the processes that this one starts, wherever they run."""
    if given := os.environ.get(_VARIABLE):
        os.environ[_VARIABLE] = str(_absolute(given))


def folder() -> Path:
    """Gives the private folder for the sockets.

    It is not in XDG_RUNTIME_DIR, which goes at logout, nor in TMPDIR, which a scheduler sets per job.
    """
    if sys.platform == "win32":
        raise UnavailableError("Watching other processes needs Unix sockets, which Python lacks on Windows.")
    path = _absolute(os.environ.get(_VARIABLE) or f"/tmp/gpudash-{os.geteuid()}")
    advice = f"Set {_VARIABLE} to a private folder, for the job and for its viewers."
    try:
        path.mkdir(mode=0o700, exist_ok=True)
        found = path.lstat()
    except OSError as error:
        raise UnavailableError(f"Cannot make {path}: {error.strerror}. {advice}") from None
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid() or found.st_mode & 0o077:
        raise UnavailableError(f"{path} is not a folder that only this user can open. {advice}")
    return path


def listen() -> tuple[Socket, Path]:
    path = folder() / f"{os.getpid()}.sock"
    draft = path.with_suffix(".new")  # under its real name, a socket that is not yet listening would look stale
    listener = Socket(socket.socket(socket.AF_UNIX))
    try:
        draft.unlink(missing_ok=True)
        listener.bind(str(draft))
        draft.chmod(0o600)
        listener.listen()
        draft.replace(path)
    except OSError as error:
        listener.close()
        raise UnavailableError(f"Cannot listen at {path}: {error.strerror or error}. Set {_VARIABLE}.") from None
    listener.setblocking(False)
    return listener, path


def is_from_this_user(connection: socket.socket) -> bool:
    """The folder keeps others out, root excepted. Linux lets us check as well."""
    if sys.platform != "linux":
        return True
    _, user, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return bool(user == os.geteuid())


def listed_pids() -> list[int]:
    return sorted(int(path.stem) for path in folder().glob("*.sock") if path.stem.isdecimal())


def connect(pid: int) -> socket.socket | None:
    """Connects to a process's socket, or gives `None` if nothing listens.

    The socket of a process that was killed is then removed.
    """
    path, connection = folder() / f"{pid}.sock", socket.socket(socket.AF_UNIX)
    connection.settimeout(1.0)
    try:
        connection.connect(str(path))
    except OSError as error:
        connection.close()
        if isinstance(error, ConnectionRefusedError):
            with contextlib.suppress(OSError):
                path.unlink()
        return None
    connection.settimeout(None)
    return connection
