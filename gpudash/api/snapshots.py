"""Getting a snapshot: from this process, another one, or a file."""

import contextlib
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpudash.analysis.snapshot.contents import Contents, taken_by
from gpudash.analysis.snapshot.tables import Tables
from gpudash.api.paths import PathLike, checked_path
from gpudash.api.snapshot import Snapshot
from gpudash.files.loader import load_packed
from gpudash.live import recording
from gpudash.model.errors import FileFormatError
from gpudash.model.units import printable

if TYPE_CHECKING:
    from gpudash.api.allocator_link import Link

_QUIET_SECONDS = 1.5


def snapshot(*, source: int | None = None) -> Snapshot:
    """Of this process, or of the published process `source`, with whatever history is being recorded there."""
    from gpudash.api.allocator_link import link_to  # noqa: PLC0415 - opening a file needs no sampler

    with contextlib.closing(link_to(source)) as link:
        return take(link)


def take(link: "Link") -> Snapshot:
    return Snapshot(taken_by(link.packed_snapshot, f"pid {link.pid}, {time.strftime('%Y-%m-%d %H:%M:%S')}"))


def load_snapshot(path: PathLike) -> Snapshot:
    """Opens what `torch.cuda.memory._dump_snapshot` or `Snapshot.save` wrote, or the same as JSON, gzipped or not."""
    file = checked_path(path)
    return from_packed(read_packed(file), file.name)


def from_packed(packed: bytes, name: str) -> Snapshot:
    return Snapshot(Contents(Tables.unpack(packed), name))


def read_packed(file: Path, meanwhile: Callable[[], object] = lambda: None) -> bytes:
    if recording.is_recording(file):
        raise FileFormatError(f"{file} is a gpudash recording, not a snapshot. Open it with show(source=...).")
    with _progress_bar(file.name) as on_progress:
        return load_packed(file, on_progress, meanwhile)


@contextlib.contextmanager
def _progress_bar(name: str) -> Iterator[Callable[[float], None]]:
    """It appears only for a long load, and only where someone can see it."""
    due, bar = time.monotonic() + _QUIET_SECONDS, None

    def on_progress(share: float) -> None:
        nonlocal bar
        if bar is None and time.monotonic() >= due:
            bar = _new_bar(name, share)
        if bar is not None:
            bar.update(share - bar.n)

    try:
        yield on_progress
    finally:
        if bar is not None:
            bar.close()


def _new_bar(name: str, share: float) -> Any:
    from tqdm.auto import tqdm  # noqa: PLC0415

    threadless = type("Bar", (tqdm,), {"monitor_interval": 0})
    text = "{l_bar}{bar}| {remaining} left"
    return threadless(desc=printable(name), total=1, initial=share, bar_format=text, leave=False, disable=None)
