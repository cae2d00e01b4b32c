"""Getting a snapshot: from this process, another one, or a file."""

import contextlib
import time
from typing import TYPE_CHECKING, Any

from gpudash.analysis.snapshot.contents import Contents, taken_by
from gpudash.analysis.snapshot.parse import parse
from gpudash.analysis.snapshot.tables import Tables
from gpudash.api.opening import read
from gpudash.api.paths import PathLike, checked_path
from gpudash.api.snapshot import Snapshot
from gpudash.model.errors import FileFormatError

if TYPE_CHECKING:
    from gpudash.api.allocator_link import Link


def snapshot(*, source: int | None = None) -> Snapshot:
    """Of this process, or of the published process `source`, with whatever history is being recorded there."""
    from gpudash.api.allocator_link import link_to  # noqa: PLC0415 - opening a file needs no sampler

    with contextlib.closing(link_to(source)) as link:
        return take(link)


def take(link: "Link") -> Snapshot:
    return Snapshot(taken_by(link.packed_snapshot, f"pid {link.pid}, {time.strftime('%Y-%m-%d %H:%M:%S')}"))


def load_snapshot(path: PathLike | dict[str, Any] | list[Any]) -> Snapshot:
    """Opens what `torch.cuda.memory._dump_snapshot` or `Snapshot.save` wrote, or the same as JSON, gzipped or not.

    In place of a path it takes what `torch.cuda.memory._snapshot()` returned.
    """
    if isinstance(path, dict | list):
        try:
            return Snapshot(Contents(parse(path), "snapshot"))
        except FileFormatError as error:
            raise FileFormatError(f"That is not a snapshot: {error}.") from None
    file = checked_path(path)
    return from_packed(read(file, "snapshot").packed, file.name)


def from_packed(packed: bytes, name: str) -> Snapshot:
    return Snapshot(Contents(Tables.unpack(packed), name))
