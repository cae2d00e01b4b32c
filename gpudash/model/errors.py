"""Every error that gpudash raises. Each is also the built-in that fits."""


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


class FileAccessError(GpudashError, OSError):
    """A file could not be read or written."""


class MissingFileError(FileAccessError, FileNotFoundError):
    """The file, or its folder, does not exist."""


class ExistingFileError(FileAccessError, FileExistsError):
    """Writing would overwrite a file."""


class FileFormatError(GpudashError, ValueError):
    """A file is foreign, damaged, too large or from a later version."""
