"""A result that prints as a few sentences with tables under them."""

import html
from collections.abc import Mapping, Sequence
from typing import Any

from gpudash.model.result import Results
from gpudash.model.text_tables import paragraph
from gpudash.model.units import printable

_PRINTED_ROWS = 10


def first_rows(results: Results[Any], count: int = _PRINTED_ROWS) -> Results[Any]:
    more = f"… and {len(results) - count:,} more." if len(results) > count else None
    return Results(results[:count], " ".join(filter(None, [more, results.note])) or None)


def as_text(sentences: Sequence[str], tables: Mapping[str, Results[Any]]) -> str:
    shown = (f"{printable(title)}\n{rows!r}".lstrip("\n") for title, rows in tables.items() if rows or rows.note)
    return "\n\n".join(["\n".join(map(paragraph, sentences)), *shown])


def as_html(sentences: Sequence[str], tables: Mapping[str, Results[Any]]) -> str:
    said = (f"<p>{html.escape(each)}</p>" for each in sentences)
    shown = (
        f"<h4>{html.escape(title)}</h4>{rows._repr_html_()}" for title, rows in tables.items() if rows or rows.note
    )
    return "".join([*said, *shown])
