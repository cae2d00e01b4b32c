"""Matches the lines of a program before an edit with the same lines after it, without reading its source.

An edit shifts every line below it by the same amount. So the lines that two snapshots have of a file are lined up in
order, with as few changes of shift as will match the most lines.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from gpudash.analysis.code_owners import PACKAGES, Owner, owner_of, path_of
from gpudash.model.snapshot import Frame

Sizes = Mapping[Frame, set[int]]
"""Every frame of a snapshot, with the sizes that were allocated at it if it is a call site."""

# A lone line that moved far is believed only if it allocates what it did. Two that moved together are believed anyway.
_MATCH, _SAME_SIZES = 1.0, 1.0
_EDIT, _EDITED_LINE, _LONG_EDIT = 0.6, 0.1, 1.25
_MOST_PAIRS = 100_000  # of lines in one file, which takes about a second


class _Alignment(NamedTuple):
    """Some matched lines, as the last pair and the alignment before it."""

    score: float
    pair: tuple[Frame, Frame] | None = None
    earlier: "_Alignment | None" = None


def _score(alignment: _Alignment) -> float:
    return alignment.score


def _cost_of_shift(alignment: _Alignment, shift: int) -> float:
    earlier = alignment.pair[1].line - alignment.pair[0].line if alignment.pair else 0
    return min(_EDIT + _EDITED_LINE * abs(shift - earlier), _LONG_EDIT)


def _align(old: list[Frame], new: list[Frame], old_sizes: Sizes, new_sizes: Sizes) -> dict[Frame, Frame]:
    nothing = _Alignment(0)
    by_shift, best_before = {0: nothing}, [nothing] * (len(new) + 1)
    for before in old:
        row = [nothing]
        for place, after in enumerate(new):
            options = [row[-1], best_before[place + 1]]
            if before.name == after.name:
                shift, best = after.line - before.line, best_before[place]
                gain = _MATCH + (0 if old_sizes[before].isdisjoint(new_sizes[after]) else _SAME_SIZES)
                found = _Alignment(best.score + gain - _cost_of_shift(best, shift), (before, after), best)
                if (same := by_shift.get(shift)) and same.score + gain >= found.score:
                    found = _Alignment(same.score + gain, (before, after), same)
                by_shift[shift] = found
                options.append(found)
            row.append(max(options, key=_score))
        best_before = row
    pairs, link = [], best_before[-1]
    while link.pair and link.earlier:
        pairs.append(link.pair)
        link = link.earlier
    return dict(pairs)


def _by_file(sizes: Sizes) -> dict[str, list[Frame]]:
    files = defaultdict(list)
    for frame in sorted(sizes, key=lambda frame: (frame.line, frame.name)):
        if owner_of(frame) <= Owner.TORCH:
            files[path_of(frame)].append(frame)
    return files


def _shared_ending(one: str, other: str) -> int:
    pairs = zip(reversed(one.split("/")), reversed(other.split("/")), strict=False)
    return next((count for count, (left, right) in enumerate(pairs) if left != right), 1 + one.count("/"))


def _paired_files(old: Mapping[str, object], new: Mapping[str, object]) -> dict[str, str]:
    """Two checkouts, or two environments, have the same file under different folders."""
    pairs = {path: path for path in old if path in new}
    namesakes = defaultdict(list)
    for path in new.keys() - pairs.keys():
        namesakes[path.rpartition("/")[2], bool(PACKAGES.search(path))].append(path)
    options = [
        (-_shared_ending(path, other), path, other)
        for path in old.keys() - pairs.keys()
        for other in namesakes[path.rpartition("/")[2], bool(PACKAGES.search(path))]
    ]
    taken = set()
    for _, path, other in sorted(options):
        if path not in pairs and other not in taken:
            pairs[path] = other
            taken.add(other)
    return pairs


def _confirmed(pairs: dict[Frame, Frame], old_sizes: Sizes, new_sizes: Sizes) -> dict[Frame, Frame]:
    """Keeps the shifts that two lines agree on, each of which allocates what it did."""
    votes = Counter(new.line - old.line for old, new in pairs.items() if old_sizes[old] & new_sizes[new])
    return {old: new for old, new in pairs.items() if old.line == new.line or votes[new.line - old.line] >= 2}


def find(old_sizes: Sizes, new_sizes: Sizes, *, is_doubtful: bool) -> dict[Frame, Frame]:
    """Gives each earlier frame whose line or folder has changed, with what it has become.

    `is_doubtful` says that a line can be absent from one side without any edit, so that a move needs more evidence.
    """
    old, new = _by_file(old_sizes), _by_file(new_sizes)
    found: dict[Frame, Frame] = {}
    for old_path, new_path in _paired_files(old, new).items():
        before, after = old[old_path], new[new_path]
        in_place = {(each.name, each.line): each for each in after}
        pairs = {each: same for each in before if (same := in_place.get((each.name, each.line)))}
        if len(pairs) < max(len(before), len(after)) and len(before) * len(after) <= _MOST_PAIRS:
            pairs = _align(before, after, old_sizes, new_sizes)
            pairs = _confirmed(pairs, old_sizes, new_sizes) if is_doubtful else pairs
        found |= {frame: moved for frame, moved in pairs.items() if frame != moved}
    return found
