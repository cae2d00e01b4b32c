"""Lays out a table as HTML, or as text that is no wider than the terminal."""

import shutil
import textwrap
from collections.abc import Iterable, Sequence

from gpudash.model.units import printable

_USUAL_COLUMNS = 120  # of a notebook's output, a pipe or a log
_FEWEST_COLUMNS = 40
_GAP, _INDENT = "  ", "    "
_LEAST_WRAPPED_WIDTH = 24


def terminal_width() -> int:
    return max(_FEWEST_COLUMNS, shutil.get_terminal_size((_USUAL_COLUMNS, 0)).columns)


def table(rows: Iterable[Sequence[str]], headers: Sequence[str] = (), style: str = "simple", *, indent: int = 0) -> str:
    """`style` is "simple", "plain" or "html". `indent` is the room that the caller needs to the left of the text."""
    cells = [[printable(cell) for cell in row] for row in rows]
    text, width = _tabulate(cells, headers, style), terminal_width() - indent
    if style == "html" or _width_of(text) <= width:
        return text
    return _with_details(cells, headers, style, width) if any(headers) else _wrapped(cells, style, width)


def paragraph(text: str) -> str:
    return _wrap(printable(text), terminal_width())


def _tabulate(cells: Sequence[Sequence[str]], headers: Sequence[str], style: str) -> str:
    from tabulate import tabulate  # noqa: PLC0415 - only printing pays for it

    return tabulate(cells, headers, tablefmt=style, disable_numparse=True)


def _width_of(text: str) -> int:
    return max(map(len, text.splitlines()), default=0)


def _wrap(text: str, width: int, **indents: str) -> str:
    return textwrap.fill(text, max(1, width), break_on_hyphens=False, **indents)  # type: ignore[arg-type]


def _wrapped(cells: list[list[str]], style: str, width: int) -> str:
    """Wraps the widest columns of a table that has no headings."""
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    while sum(widths) + len(_GAP) * (len(widths) - 1) > width and max(widths) > 1:
        widths[widths.index(max(widths))] = min(max(widths) - 1, width)
    return _tabulate([list(map(_wrap, row, widths)) for row in cells], (), style)


def _columns_that_fit(cells: list[list[str]], headings: Sequence[str], width: int) -> tuple[list[int], int]:
    """Leaves out the widest columns until the rest fit. It also gives the room that the first then has."""
    columns = zip(headings, zip(*cells, strict=True), strict=True)
    widths = [max(_width_of(heading) + len(_GAP), *map(len, column)) for heading, column in columns]
    kept, least = list(range(len(widths))), min(widths[0], max(_LEAST_WRAPPED_WIDTH, width // 2))
    while (room := width - sum(widths[each] + len(_GAP) for each in kept[1:])) < least:
        kept.remove(max(kept[1:], key=widths.__getitem__))
    return kept, room


def _with_details(cells: list[list[str]], headers: Sequence[str], style: str, width: int) -> str:
    """Moves the widest columns to lines of their own under each row, where a line of code can still be copied."""
    choices = (list(headers), [header.replace("_", "\n") for header in headers])
    headings = max(choices, key=lambda each: len(_columns_that_fit(cells, each, width)[0]))
    kept, room = _columns_that_fit(cells, headings, width)
    rows = [[_wrap(row[0], room), *(row[each] for each in kept[1:])] for row in cells]
    lines = _tabulate(rows, [headings[each] for each in kept], style).splitlines()
    body: list[str] = []
    for row, shown in zip(reversed(cells), reversed(rows), strict=True):
        details = [f"{headers[each]}: {text}" for each, text in enumerate(row) if each not in kept and text]
        own = [lines.pop() for _ in range(shown[0].count("\n") + 1)][::-1]
        body[:0] = own + [_wrap(each, width, initial_indent=_INDENT, subsequent_indent=2 * _INDENT) for each in details]
    return "\n".join([*lines, *body])
