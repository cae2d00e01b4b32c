"""Every error that gpudash raises. Each is also the built-in that fits."""

import contextlib
import warnings
from collections.abc import Iterator

_LONGEST_VALUE = 80


class GpudashError(Exception):
    """The base of all gpudash errors."""

    def __str__(self) -> str:
        return Exception.__str__(self)  # KeyError would put quotes around the message


class InvalidArgumentError(GpudashError, ValueError):
    """A value that the call does not accept."""


class UnknownDeviceError(GpudashError, ValueError, LookupError):
    """No GPU goes by that index, name or UUID."""


class UnknownSettingError(GpudashError, KeyError):
    """No setting has that key."""


class UnavailableError(GpudashError, RuntimeError):
    """The request makes sense, but this process or build cannot serve it now."""


class SamplerNotRunningError(UnavailableError):
    """The call needs `gpudash.start()` or an open dashboard."""


class ReadOnlyError(UnavailableError):
    """A change to something that may only be watched."""


class UnknownJobError(GpudashError, LookupError):
    """No process of this user is published under that pid."""


class MemoryLimitError(GpudashError, AssertionError):
    """A block took more memory than `measure()` was told to allow."""


class FileAccessError(GpudashError, OSError):
    """A file could not be read or written."""


class MissingFileError(FileAccessError, FileNotFoundError):
    """The file, or its folder, does not exist."""


class ExistingFileError(FileAccessError, FileExistsError):
    """Writing would overwrite a file."""


class FileFormatError(GpudashError, ValueError):
    """A file is foreign, damaged, too large or from a later version."""


def briefly(value: object) -> str:
    """Gives a value's repr, shortened for a message.

    One that prints on several lines, as tensors and our own results do, is named by its type.
    """
    if "\n" in (text := repr(value)):
        return f"<{type(value).__name__}>"
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…"


def first_line(error: Exception) -> str:
    """Gives the first line of an error, since torch's go on with advice and a C++ stack."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


def file_error(verb: str, path: object, error: OSError) -> FileAccessError:
    """Ours, for the system's."""
    if isinstance(error, FileExistsError):
        return ExistingFileError(f"{path} exists. Choose another name, or pass overwrite=True.")
    kind = MissingFileError if isinstance(error, FileNotFoundError) else FileAccessError
    return kind(f"Cannot {verb} {path}: {error.strerror}.")


@contextlib.contextmanager
def warnings_ignored() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield
