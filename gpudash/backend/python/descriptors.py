"""Guards our sockets and files against a script that closes descriptors behind our back, as `os.closerange` does.

Ours are moved to high numbers, which are the last to be reused, and are checked before they are used or closed.
"""

import contextlib
import os
import socket
import sys

if sys.platform != "win32":
    import fcntl
    import resource

_HIGH_NUMBER = 512


def duplicate_high(number: int) -> int:
    if sys.platform == "win32":
        return os.dup(number)
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return fcntl.fcntl(number, fcntl.F_DUPFD_CLOEXEC, min(_HIGH_NUMBER, max(0, limit // 2)))


def _file_of(number: int) -> tuple[int, int] | None:
    with contextlib.suppress(OSError):
        found = os.fstat(number)
        return found.st_dev, found.st_ino
    return None


class Descriptor:
    """An open descriptor, and the file that it was opened for."""

    def __init__(self, number: int) -> None:
        self.number = number
        self._file = _file_of(number)

    @property
    def is_ours(self) -> bool:
        return _file_of(self.number) == self._file

    def close(self) -> None:
        if self.is_ours:
            os.close(self.number)


class Socket(socket.socket):
    """A socket whose closing never closes what the script has opened under the same number."""

    def __init__(self, taken: socket.socket) -> None:
        with taken:
            number = taken.detach() if sys.platform == "win32" else duplicate_high(taken.fileno())
            super().__init__(taken.family, taken.type, taken.proto, number)
            self.settimeout(taken.gettimeout())
        self._descriptor = Descriptor(number)

    @property
    def is_ours(self) -> bool:
        return self._descriptor.is_ours

    def close(self) -> None:
        if not self.is_ours:
            self.detach()
        super().close()
