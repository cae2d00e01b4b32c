"""Writes a file whole or not at all, so that a full disk or a failure halfway does not cost the one that was there."""

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from gpudash.model.errors import GpudashError, file_error


@contextlib.contextmanager
def _draft_of(path: Path) -> Iterator[Path]:
    draft = path.with_name(f".{path.name[:100]}.{os.urandom(4).hex()}")
    try:
        draft.touch(stat.S_IMODE(path.stat().st_mode) if path.exists() else 0o666)
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def replacing(path: Path, *, overwrite: bool) -> Iterator[Path]:
    """Gives the path to write to. What is written there takes the place of `path` if the block succeeds."""
    try:
        if path.exists() and not path.is_file():  # such as /dev/stdout
            yield path
        elif path.exists() and not overwrite:
            raise FileExistsError
        else:
            with _draft_of(Path(os.path.realpath(path))) as draft:
                yield draft
    except GpudashError:
        raise
    except OSError as error:
        raise file_error("write", path, error) from None
