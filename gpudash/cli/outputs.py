"""Checks a file that a command is to write, before the long part of its work."""

from collections.abc import Iterable
from pathlib import Path

from gpudash.model.errors import InvalidArgumentError, file_error


def check_replaceable(output: Path | None, *, inputs: Iterable[Path | None], overwrite: bool) -> None:
    if not (output and output.is_file()):
        return
    if any(each and each.exists() and output.samefile(each) for each in inputs):
        raise InvalidArgumentError(f"{output} is the input itself. Choose another name.")
    if not overwrite:
        raise file_error("write", output, FileExistsError())
