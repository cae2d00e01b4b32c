"""Adds up each module's own memory into its ancestors, and folds repeated blocks."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from gpudash.model.module_memory import SIZES, MeasuredModules, ModuleUsage, TreeLine

Path = tuple[str, ...]


class OwnUsage(NamedTuple):
    """A module's class, and its sizes without those of its submodules, by the names in `SIZES`."""

    kind: str
    sizes: Mapping[str, int]


def _rows(own: Mapping[Path, OwnUsage]) -> dict[Path, ModuleUsage]:
    totals: dict[Path, Counter[str]] = defaultdict(Counter)
    for path, usage in own.items():
        for depth in range(len(path) + 1):
            totals[path[:depth]].update(usage.sizes)
    sizes: dict[Path, dict[str, Any]] = {path: {name: totals[path][name] for name in SIZES} for path in own}
    return {path: ModuleUsage(name=".".join(path), kind=usage.kind, **sizes[path]) for path, usage in own.items()}


def _tree(rows: Mapping[Path, ModuleUsage]) -> list[TreeLine]:
    children: dict[Path, list[Path]] = defaultdict(list)
    for path in filter(None, rows):
        children[path[:-1]].append(path)

    def shape(path: Path) -> object:
        """Two blocks are folded only if they are alike all the way down."""
        row = rows[path]
        return row.kind, [getattr(row, name) for name in SIZES], [(each[-1], shape(each)) for each in children[path]]

    def lines(alike: list[Path], copies: int) -> Iterator[TreeLine]:
        first, row = alike[0], rows[alike[0]]
        names = [each[-1] for each in alike if each]
        is_run = len(names) > 2 and int(names[-1]) - int(names[0]) == len(names) - 1
        label = (
            f"{names[0]}-{names[-1]}"
            if is_run
            else ", ".join(names if len(names) <= 3 else [*names[:2], "…", names[-1]])
        )
        kind = f"{len(alike)} x {row.kind}" if alike[1:] else row.kind
        yield TreeLine(
            depth=len(first), label=f"{label} ({kind})" if label else kind, copies=copies * len(alike), each=row
        )
        groups: dict[str, list[Path]] = defaultdict(list)
        for child in children[first]:
            if rows[child].total_bytes:
                groups[repr(shape(child)) if child[-1].isdecimal() else child[-1]].append(child)
        yield from itertools.chain.from_iterable(lines(group, copies * len(alike)) for group in groups.values())

    return list(lines([()], 1))


def summarize(own: Mapping[Path, OwnUsage], note: str | None) -> MeasuredModules:
    """`own` has every module, parents first."""
    rows = _rows(own)
    return MeasuredModules(rows=list(rows.values()), tree=_tree(rows), note=note)
