"""Checks the paths and pids that the API's calls are given, and writes their files."""

import os
from pathlib import Path
from typing import TypeGuard

from gpudash.files.rank_names import only_file
from gpudash.files.writing import replacing
from gpudash.model.errors import InvalidArgumentError, briefly

PathLike = str | os.PathLike[str]


def is_pid(source: object) -> TypeGuard[int]:
    return type(source) is int


def checked_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise InvalidArgumentError(f"{briefly(path)} is not a file's path.")
    return Path(path).expanduser()


def is_url(source: object) -> TypeGuard[str]:
    return isinstance(source, str) and source.lstrip().lower().startswith(("http://", "https://"))


def input_path(path: object) -> Path:
    """Gives the one file that a path, a folder or a pattern stands for."""
    if is_url(path):
        raise InvalidArgumentError(
            "This call takes a file. Only show() and fleet() take a Prometheus server's address."
        )
    return only_file(checked_path(path))


def write_file(path: PathLike, data: bytes, *, overwrite: bool) -> None:
    with replacing(checked_path(path), overwrite=overwrite) as draft:
        draft.write_bytes(data)
