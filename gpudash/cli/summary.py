"""What `gpudash run --summary` prints as a process ends."""

import contextlib
import hashlib
import os
import sys
import time
from collections.abc import Mapping
from typing import Any

import msgspec

from gpudash.analysis.steps import listing, stragglers
from gpudash.backend import identity
from gpudash.model.errors import GpudashError
from gpudash.model.result import to_json
from gpudash.model.steps import NO_STEPS, TimeBreakdown
from gpudash.model.units import printable
from gpudash.sources import sockets

_STALE_SECONDS = 600


def _straggler_line(rank: int, breakdown: TimeBreakdown) -> str | None:
    """Leaves this rank's figures for the others on this machine. The last to end takes them all, and compares them."""
    run = hashlib.sha256(f"{identity.group()} {os.getppid()}".encode()).hexdigest()[:16]
    folder = sockets.folder()
    for old in folder.glob("*.summary*"):  # left by a run in which a rank was killed
        with contextlib.suppress(OSError):
            if time.time() - old.stat().st_mtime > _STALE_SECONDS:
                old.unlink()
    (draft := folder / f"{run}.{rank}.summary-draft").write_bytes(to_json(breakdown))
    draft.replace(draft.with_suffix(".summary"))
    if len(files := sorted(folder.glob(f"{run}.*.summary"))) < identity.local_rank_count():
        return None
    ranks = {each.suffixes[0][1:]: msgspec.json.decode(each.read_bytes(), type=TimeBreakdown) for each in files}
    for each in files:  # of two ranks that end at once, only one can remove the first
        each.unlink()
    found = stragglers.find(ranks)
    return f"rank {found[0]} {found[1]}." if found else None


def print_summary(parts: Mapping[str, Any], *, is_the_script: bool) -> None:
    """A process that ran no steps says so only if it is the script itself or a rank, and not some helper of theirs."""
    rank = identity.rank() if identity.is_one_of_several() or not is_the_script else None
    lines = listing.in_brief(parts) or [parts.get("steps_note") or NO_STEPS] * (is_the_script or rank is not None)
    if not lines:
        return
    text = "\n  ".join(map(printable, [f"gpudash: {'' if rank is None else f'rank {rank}: '}{lines[0]}", *lines[1:]]))
    with contextlib.suppress(OSError, GpudashError, msgspec.DecodeError):
        if rank is not None and "time_breakdown" in parts and (line := _straggler_line(rank, parts["time_breakdown"])):
            text += f"\ngpudash: {line}"
    sys.stderr.write(f"{text}\n")  # at once, since ranks share stderr
