"""Finds the files that a folder, a pattern or a run's name stands for, and the rank in a file's name."""

import glob
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from gpudash.files.inputs import InputFile
from gpudash.model.errors import FileAccessError, InvalidArgumentError, MissingFileError, file_error

MOST_FILES = 4096
_DEEPEST_FOLDER = 3
_SUFFIXES = (".gpudash", ".pickle", ".pkl", ".json", ".gz")
_OUR_CONTENTS = re.compile(rb'"format": ?"gpudash|device_traces|segment_type|traceEvents|deviceProperties|"ph"')
# torchtitan numbers its snapshots in the second way, and dumps each iteration into a folder of its own.
_RANK = re.compile(r"(?<!local)(?<!local[-_])(?<!lora[-_])rank[-_=]?(\d{1,9})|^(\d{1,9})_step_\d", re.IGNORECASE)
_ITERATION = re.compile(r"(iteration|step)_\d+")


class FoundFiles(NamedTuple):
    """Some files in the order of their names, with what was left out."""

    paths: list[Path]
    notes: Sequence[str] = ()


def rank_in_name(path: Path) -> int | None:
    """Takes the last, since a name can begin with another kind of rank, as LoRA's is."""
    *_, found = _RANK.fullmatch(path.parent.name), *_RANK.finditer(path.name)
    return int(found[1] or found[2]) if found else None


def recordings_of(path: Path) -> list[Path]:
    """Lists the files that `gpudash run --record` has written under that name, its own among them."""
    tags = re.compile(rf"{re.escape(path.stem)}(\.rank\d+)?(\.pid\d+(-\d+)?)?{re.escape(path.suffix)}")
    return [each for each in path.parent.glob(f"{glob.escape(path.stem)}*") if tags.fullmatch(each.name)]


def _by_numbers(path: Path) -> list[tuple[int, str]]:
    """Sorts rank 10 after rank 9."""
    return [(len(each), each) if each.isdigit() else (0, each) for each in re.split(r"(\d+)", str(path))]


def _is_ours(path: Path) -> bool:
    """A file with a rank in its name counts even if it is damaged, since that rank may be the one that died."""
    if path.suffix not in _SUFFIXES or not path.is_file():
        return False
    try:
        head = InputFile(path).head.replace(b"\0", b"")  # which turns UTF-16 into ASCII
        may_be_damaged = rank_in_name(path) is not None and (path.suffix != ".json" or not head)
        return may_be_damaged or bool(_OUR_CONTENTS.search(head))
    except FileAccessError:
        return True


def _in_folder(folder: Path, notes: list[str], depth: int = 0) -> Iterator[Path]:
    try:
        entries = sorted((each for each in folder.iterdir() if not each.name.startswith(".")), key=_by_numbers)
    except OSError as error:
        raise file_error("read", folder, error) from None
    own = filter(_is_ours, entries)
    if first := next(own, None):
        yield from itertools.chain([first], own)
        return
    inner = [each for each in entries if each.is_dir()] if depth < _DEEPEST_FOLDER else []
    iterations = [each for each in inner if _ITERATION.match(each.name)]
    if len(iterations) > 1:
        notes.append(f"{iterations[-1]} is the last of {len(iterations):,} such folders. Name another to open that.")
    for each in iterations[-1:] or inner:
        yield from _in_folder(each, notes, depth + 1)


def _named_by(path: Path, notes: list[str]) -> Iterator[Path]:
    try:
        is_folder, exists = path.is_dir(), path.exists()
    except OSError as error:
        raise file_error("read", path, error) from None
    if is_folder:
        yield from _in_folder(path, notes)
    elif exists:
        yield path
    elif ranks := recordings_of(path):
        yield from ranks
    elif glob.escape(str(path)) != str(path):
        for match in map(Path, glob.iglob(str(path), recursive=True)):  # noqa: PTH207 - Path.glob takes no whole path
            yield from _in_folder(match, notes) if match.is_dir() else [match]
    else:
        yield path  # opening it will say what is wrong


def find(given: Sequence[Path]) -> FoundFiles:
    """Gives at least one file. A path that names a file gives just that one."""
    notes: list[str] = []
    paths: list[Path] = []
    for path in given:
        if not (found := list(itertools.islice(_named_by(path, notes), MOST_FILES + 1))):
            raise MissingFileError(
                f"{path} has no recording, snapshot or trace." if path.is_dir() else f"No file matches {path}."
            )
        if len(paths := paths + found) > MOST_FILES:
            raise InvalidArgumentError(
                f"That is over {MOST_FILES:,} files, which is the limit. Use a narrower pattern."
            )
    return FoundFiles(sorted(set(paths), key=_by_numbers), notes)


def only_file(path: Path) -> Path:
    """Gives the file that a path stands for, where there is room for just one."""
    first, *others = find([path]).paths
    if others:
        raise InvalidArgumentError(
            f"{path} stands for {len(others) + 1:,} files, such as {first}. Name one, or see them side by side with "
            "gpudash.load_ranks() or `gpudash inspect`."
        )
    return first
