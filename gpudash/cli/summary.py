"""What `gpudash run --summary` prints as a process ends."""

import sys
from collections.abc import Mapping
from typing import Any

from gpudash.analysis.steps import stragglers, summary
from gpudash.backend import identity
from gpudash.model.steps import NO_STEPS
from gpudash.model.units import printable
from gpudash.remote import last_breakdowns


def _print(first: str, *rest: str) -> None:
    sys.stderr.write("\n  ".join(map(printable, [f"gpudash: {first}", *rest])) + "\n")  # at once: ranks share stderr


def print_summary(parts: Mapping[str, Any], *, is_the_script: bool) -> None:
    """A process that ran no steps says so only if it is the script itself or a rank, and not some helper of theirs."""
    rank = identity.rank() if identity.is_one_of_several() or not is_the_script else None
    subject = "" if rank is None else f"rank {rank}: "
    if lines := summary.lines_of(parts):
        _print(subject + lines[0], *lines[1:])
        breakdowns = {} if rank is None else last_breakdowns.exchange(rank, parts["time_breakdown"])
        for name, straggler in stragglers.find(breakdowns).items():
            _print(f"rank {name} {straggler}.")
    elif is_the_script or rank is not None:
        _print(subject + (parts.get("steps_note") or NO_STEPS))
