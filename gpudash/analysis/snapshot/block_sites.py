"""Names the lines that held memory during the last stretch of a history, for a limit that `measure()` found broken."""

from collections.abc import Iterator
from typing import Literal

from gpudash.analysis.snapshot.device_analysis import DeviceAnalysis
from gpudash.analysis.snapshot.sites import NO_STACK_LABEL
from gpudash.model.snapshot import CallSite
from gpudash.model.units import counted, format_bytes, printable

_MOST_LINES = 8


def _where(site: CallSite) -> str:
    return (
        "with no Python stack, as in the backward pass" if site.site == NO_STACK_LABEL else f"at {printable(site.site)}"
    )


def lines_of(found: DeviceAnalysis, entry_count: int, at: Literal["peak", "end"], rise_bytes: int) -> Iterator[str]:
    """Gives a line of text for each call site of what the last entries allocated, and that was alive then.

    The lines add up to `rise_bytes`, which is how much more was allocated then than before those entries.
    """
    history = found.history
    first = max(0, history.last_moment - entry_count)
    moment = history.last_moment if at == "end" else first + int(history.requested[first:].argmax())
    sites = found.call_sites(history.allocations.alive_at(moment) & (history.allocations.born > first))
    rows = [(each.requested_bytes, f"in {counted(each.allocations, 'allocation')} {_where(each)}") for each in sites]
    if rest := rows[_MOST_LINES:]:
        rows[_MOST_LINES:] = [(sum(size for size, _ in rest), f"at {counted(len(rest), 'other line')}")]
    if remainder := rise_bytes - sum(size for size, _ in rows):
        rows.append(
            (remainder, "from the allocator's rounding" if remainder > 0 else "that was there before, and was freed")
        )
    yield from (f"{format_bytes(size):>10} {words}" for size, words in rows)
