"""Passes each rank's last figures to the other ranks on its machine, through files, since they all end at once."""

import contextlib
import hashlib
import os
import time

import msgspec

from gpudash.backend import identity
from gpudash.model.result import to_json
from gpudash.model.steps import TimeBreakdown
from gpudash.sources import sockets

_STALE_SECONDS = 600


def exchange(rank: int, breakdown: TimeBreakdown) -> dict[str, TimeBreakdown]:
    """Leaves this rank's figures. The last rank to do so gets those of all, by rank, and the others get nothing."""
    run = hashlib.sha256(f"{identity.group()} {os.getppid()}".encode()).hexdigest()[:16]
    folder = sockets.folder()
    for old in folder.glob("*.summary*"):  # left by a run in which a rank was killed
        with contextlib.suppress(OSError):
            if time.time() - old.stat().st_mtime > _STALE_SECONDS:
                old.unlink()
    (draft := folder / f"{run}.{rank}.summary-draft").write_bytes(to_json(breakdown))
    draft.replace(draft.with_suffix(".summary"))
    if len(files := sorted(folder.glob(f"{run}.*.summary"))) < identity.local_rank_count():
        return {}
    try:
        ranks = {each.suffixes[0][1:]: msgspec.json.decode(each.read_bytes(), type=TimeBreakdown) for each in files}
        for each in files:
            each.unlink()
    except FileNotFoundError:  # another rank ended at the same moment, and was the first to remove one
        return {}
    return ranks
