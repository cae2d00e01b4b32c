"""Where the API's calls read from and write to."""

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import TypeGuard

from gpudash.model.errors import InvalidArgumentError, briefly, file_error

PathLike = str | os.PathLike[str]


def is_pid(source: object) -> TypeGuard[int]:
    return type(source) is int


def checked_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise InvalidArgumentError(f"{briefly(path)} is not a file's path.")
    return Path(path).expanduser()


@contextlib.contextmanager
def _draft_of(path: Path) -> Iterator[Path]:
    draft = path.with_name(f".{path.name[:100]}.{os.urandom(4).hex()}")
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def write_file(path: PathLike, data: bytes, *, overwrite: bool) -> None:
    """Whole or not at all, so that a full disk does not cost the file that was there."""
    target = checked_path(path)
    try:
        if target.exists() and not target.is_file():  # such as /dev/stdout
            target.write_bytes(data)
            return
        if target.exists() and not overwrite:
            raise FileExistsError
        with _draft_of(target := Path(os.path.realpath(target))) as draft:
            draft.touch(stat.S_IMODE(target.stat().st_mode) if target.exists() else 0o666)
            draft.write_bytes(data)
            draft.replace(target)
    except OSError as error:
        raise file_error("write", path, error) from None
