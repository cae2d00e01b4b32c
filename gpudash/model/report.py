"""A result that prints as a few sentences with tables under them."""

import html
import re
from collections.abc import Mapping, Sequence
from typing import Any

from gpudash.model.result import Results
from gpudash.model.text_tables import paragraph
from gpudash.model.units import printable

Tables = Mapping[str, Results[Any]]

_PRINTED_ROWS = 10


def first_rows(results: Results[Any], count: int = _PRINTED_ROWS) -> Results[Any]:
    more = f"… and {len(results) - count:,} more." if len(results) > count else None
    return Results(results[:count], " ".join(filter(None, [more, results.note])) or None)


def _filled(tables: Tables) -> Tables:
    return {title: rows for title, rows in tables.items() if rows or rows.note}


def as_text(sentences: Sequence[str], tables: Tables, notes: Sequence[str] = ()) -> str:
    first, last = ("\n".join(map(paragraph, each)) for each in (sentences, notes))
    shown = (f"{printable(title)}\n{rows!r}".lstrip("\n") for title, rows in _filled(tables).items())
    return "\n\n".join(filter(None, [first, *shown, last]))


def _with_plain_headings(rows: Results[Any]) -> str:
    """A field's name cannot wrap, and would crowd out the column of call sites."""
    return re.sub(r"<th>[\w ]*", lambda heading: heading[0].replace("_bytes", "").replace("_", " "), rows._repr_html_())


def as_html(sentences: Sequence[str], tables: Tables, notes: Sequence[str] = ()) -> str:
    first, last = ("".join(f"<p>{html.escape(text)}</p>" for text in each) for each in (sentences, notes))
    shown = (
        f"<h4>{html.escape(title)}</h4><div>{_with_plain_headings(rows)}</div>"
        for title, rows in _filled(tables).items()
    )
    return "".join([first, *shown, last])
