"""Where a dashboard keeps what must outlast a reload: in its kernel, or for a served page in the server's folder."""

import contextlib
import os
from collections.abc import Iterable, Iterator, MutableMapping
from pathlib import Path

from gpudash.model.errors import file_error

Store = MutableMapping[str, bytes]
"""Each key begins with the id of the source that it belongs to, and an underscore."""


class FolderStore(Store):
    """A store with a file for each key. Each load of a served page has a new kernel, and they all share this."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def __getitem__(self, key: str) -> bytes:
        try:
            return (self._folder / key).read_bytes()
        except FileNotFoundError:
            raise KeyError(key) from None

    def __setitem__(self, key: str, value: bytes) -> None:
        draft = self._folder / f".{os.getpid()}.{key}"  # so that another kernel never reads half of it
        try:
            draft.write_bytes(value)
            draft.replace(self._folder / key)
        except OSError as error:
            draft.unlink(missing_ok=True)
            raise file_error("write", self._folder, error) from None

    def __delitem__(self, key: str) -> None:
        (self._folder / key).unlink(missing_ok=True)

    def __iter__(self) -> Iterator[str]:
        with contextlib.suppress(FileNotFoundError):  # the server has stopped
            yield from sorted(path.name for path in self._folder.glob("[!.]*"))

    def __len__(self) -> int:
        return sum(1 for _ in self)


def keys_of(keys: Iterable[str], source_id: str, kind: str = "") -> list[str]:
    return [key for key in list(keys) if key.startswith(f"{source_id}_{kind}")]


def forget(store: Store, source_id: str) -> None:
    for key in keys_of(store, source_id):
        with contextlib.suppress(KeyError):
            del store[key]
