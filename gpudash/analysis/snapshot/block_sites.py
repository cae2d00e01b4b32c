"""Names the lines that held memory during the last stretch of a history, for a limit that `measure()` found broken."""

from collections.abc import Iterator
from typing import Literal

from gpudash.analysis.snapshot.device_analysis import DeviceAnalysis
from gpudash.model.units import counted, format_bytes, printable

_MOST_LINES = 8


def lines_of(found: DeviceAnalysis, entry_count: int, at: Literal["peak", "end"]) -> Iterator[str]:
    """Gives a line of text for each call site of what the last entries allocated, and that was alive then."""
    history = found.history
    first = max(0, history.last_moment - entry_count)
    moment = history.last_moment if at == "end" else first + int(history.requested[first:].argmax())
    sites = found.call_sites(history.allocations.alive_at(moment) & (history.allocations.born > first))
    for site in sites[:_MOST_LINES]:
        size = format_bytes(site.requested_bytes)
        yield f"{size:>10} in {counted(site.allocations, 'allocation')} at {printable(site.site)}"
    if rest := sites[_MOST_LINES:]:
        yield f"{format_bytes(sum(each.requested_bytes for each in rest)):>10} at {counted(len(rest), 'other line')}"
