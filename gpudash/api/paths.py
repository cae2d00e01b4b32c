"""Checks the paths and pids that the API's calls are given, and writes their files."""

import os
from pathlib import Path
from typing import TypeGuard

from gpudash.files.writing import replacing
from gpudash.model.errors import InvalidArgumentError, briefly

PathLike = str | os.PathLike[str]


def is_pid(source: object) -> TypeGuard[int]:
    return type(source) is int


def checked_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise InvalidArgumentError(f"{briefly(path)} is not a file's path.")
    return Path(path).expanduser()


def write_file(path: PathLike, data: bytes, *, overwrite: bool) -> None:
    with replacing(checked_path(path), overwrite=overwrite) as draft:
        draft.write_bytes(data)
