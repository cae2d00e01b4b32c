"""Says what grew between two moments, of one snapshot or of two."""

from collections.abc import Mapping
from typing import Literal

from gpudash.analysis.snapshot import moved_lines
from gpudash.analysis.snapshot.contents import Contents
from gpudash.analysis.snapshot.device_analysis import Held, site_fields
from gpudash.analysis.snapshot.sites import Site
from gpudash.model.result import Results
from gpudash.model.snapshot import Frame, Growth
from gpudash.model.units import format_bytes

_NOTABLE_PEAK_CHANGE = 0.05
_MOVED = "Some lines have moved between the two. They are matched, and shown under their later numbers."


def between(before: Held, after: Held, moved: Mapping[Frame, Frame] | None = None) -> Results[Growth]:
    """`moved` has what each earlier frame has become, where the program was edited in between."""
    moves = moved or {}
    vacated = set(moves.values()) - moves.keys()
    # A label can differ between two snapshots, if only one has a file's namesake.
    later_sites: dict[object, Site] = {site[1:]: site for site in after if site.frame}

    def counterpart(site: Site) -> Site | None:
        if not site.frame:
            return site
        if site.frame in vacated:  # another line has its number now
            return None
        return later_sites.get(tuple(frame and moves.get(frame, frame) for frame in (site.frame, site.library_frame)))

    matched = {later: held for site, held in before.items() if (later := counterpart(site)) in after}
    sides = [(site, matched.get(site, (0, 0)), held) for site, held in after.items()]
    sides += [(site, held, (0, 0)) for site, held in before.items() if counterpart(site) not in after]
    rows = [
        Growth(
            **site_fields(site),
            before_bytes=old,
            after_bytes=new,
            change_bytes=new - old,
            change_in_allocations=new_count - old_count,
        )
        for site, (old, old_count), (new, new_count) in sides
        if (old, old_count) != (new, new_count)
    ]
    return Results(sorted(rows, key=lambda row: -row.change_bytes), None if rows else "Nothing grew or shrank.")


def largest_first(growth: Results[Growth]) -> Results[Growth]:
    """Sorts by the size of each change, whether it is up or down."""
    return Results(sorted(growth, key=lambda each: -abs(each.change_bytes)), growth.note)


def _peak_remark(earlier: Contents, later: Contents, old_device: int, new_device: int) -> str | None:
    old, new = earlier.peak_bytes(old_device), later.peak_bytes(new_device)
    if old is None or new is None or abs(new - old) <= _NOTABLE_PEAK_CHANGE * old:
        return None
    return f"The peak went from {format_bytes(old)} to {format_bytes(new)}."


def _live_blocks(contents: Contents, device: int) -> set[tuple[int, int, tuple[Frame, ...]]]:
    found = contents.devices[device]
    live = found.history.allocations[found.history.allocations.alive_at(found.history.last_moment)]
    stacks = map(found.stack, live.stack.tolist())
    return {block for block in zip(live.address.tolist(), live.size.tolist(), stacks, strict=True) if block[2]}


def moves_between(earlier: Contents, later: Contents, devices: tuple[int, int]) -> Mapping[Frame, Frame]:
    """Gives what each frame that an edit has moved has become. It can take a second for each file."""
    if earlier.is_taken and later.is_taken:  # they are of one running program
        return {}
    # Without a history, only the lines with live memory are known. And two dumps that share a block are probably of
    # one process, at two stages of its work.
    is_doubtful = None in (earlier.peak_bytes(devices[0]), later.peak_bytes(devices[1]))
    is_doubtful = is_doubtful or bool(_live_blocks(earlier, devices[0]) & _live_blocks(later, devices[1]))
    return moved_lines.find(earlier.sizes, later.sizes, is_doubtful=is_doubtful)


def of_snapshots(
    earlier: Contents,
    later: Contents,
    devices: tuple[int, int],
    at: Literal["peak", "end"] = "end",
    moved: Mapping[Frame, Frame] | None = None,
) -> Results[Growth]:
    """Compares a GPU of one snapshot with a GPU of another. `moved` is from `moves_between`, if the caller has it."""
    moved = moves_between(earlier, later, devices) if moved is None else moved
    found = between(earlier.held(devices[0], at), later.held(devices[1], at), moved)
    has_moved = at == "end" and any(old.line != new.line for old, new in moved.items())
    remarks = [found.note, _peak_remark(earlier, later, *devices) if at == "end" else None, has_moved and _MOVED]
    found.note = " ".join(each for each in remarks if each) or None
    return found
