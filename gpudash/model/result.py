"""What all results have in common: `to_dict()`, and printing well in a terminal and a notebook."""

import html
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, TypeVar

from gpudash.model.packed_rows import PackedCells
from gpudash.model.text_tables import table
from gpudash.model.units import format_field, printable

_MOST_PRINTED_ROWS = 60


def to_plain(value: Any) -> Any:
    """The same data, in the types that JSON has."""
    if isinstance(value, Result):
        return value.to_dict()
    if isinstance(value, Mapping):
        return {key: to_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_plain(item) for item in value]
    return value


def _encodable(value: object) -> object:
    if isinstance(value, PackedCells):
        return value[:]
    return {name: item for name, item in vars(value).items() if item or name != "missing"}


def to_json(value: Any) -> bytes:
    """Encodes a value as compact JSON, for a page or a file. A result with nothing missing leaves `missing` out."""
    return _ENCODER.encode(value).encode()


_ENCODER = json.JSONEncoder(separators=(",", ":"), default=_encodable, check_circular=False)


@dataclass(frozen=True, kw_only=True, repr=False)
class Result:
    """A record whose unknown fields are `None`, each with its reason in `missing`."""

    missing: Mapping[str, str] = field(default_factory=dict, hash=False)

    def _field_values(self) -> dict[str, Any]:
        """Gives every field in its declared order, which `vars` does not for a result that was decoded."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def to_dict(self) -> dict[str, Any]:
        """Gives the fields in the types that JSON has."""
        return to_plain(self._field_values())  # type: ignore[no-any-return]

    def shown_fields(self) -> dict[str, str]:
        """Gives the fields that a printed table has, as text with units."""
        return {name: format_field(name, value) for name, value in self._field_values().items() if name != "missing"}

    def _rows(self) -> list[tuple[str, str]]:
        return [
            (name, f"unknown: {self.missing[name]}" if name in self.missing else text)
            for name, text in self.shown_fields().items()
        ]

    def __repr__(self) -> str:
        return table(self._rows(), style="plain")

    def _repr_html_(self) -> str:
        return table(self._rows(), style="html")


@dataclass(frozen=True, kw_only=True, repr=False)
class Row(Result):
    """A result that can lack nothing, so that a DataFrame of them has no `missing` column."""

    missing: ClassVar[Mapping[str, str]] = {}  # type: ignore[misc]


R = TypeVar("R", bound=Result)


class Results(list[R]):
    """A list that prints as a table. `note` says why it is empty or may be incomplete."""

    _prints_last = False
    """Whether a long one prints its last items in place of its first."""

    def __init__(self, items: Iterable[R] = (), note: str | None = None, *, prints_last: bool = False) -> None:
        super().__init__(items)
        self.note, self._prints_last = note, prints_last

    def __getitem__(self, index: Any) -> Any:
        """A slice still prints as a table."""
        found = super().__getitem__(index)
        return Results(found) if isinstance(index, slice) else found

    def to_dict(self) -> dict[str, Any]:
        """Gives `items` and `note`, in the types that JSON has."""
        return {"items": to_plain(self), "note": self.note}

    def _in_printed_order(self) -> list[R]:
        """Gives the order for a list that is too long to print whole."""
        return self

    def _table(self, style: str) -> str:
        items = self._in_printed_order() if len(self) > _MOST_PRINTED_ROWS else self
        printed = items[-_MOST_PRINTED_ROWS:] if self._prints_last else items[:_MOST_PRINTED_ROWS]
        rows = [item.shown_fields() for item in printed]
        return table([list(row.values()) for row in rows], list(rows[0]), style) if rows else ""

    def _footnotes(self) -> list[str]:
        fields_by_reason: dict[str, dict[str, None]] = {}
        for item in self:
            for name, reason in item.missing.items():
                fields_by_reason.setdefault(reason, {})[name] = None
        notes = [f"{', '.join(names)}: {reason}" for reason, names in fields_by_reason.items()]
        return [*self._cut_note(), *notes, *filter(None, [self.note])]

    def _cut_note(self) -> list[str]:
        left_out = len(self) - _MOST_PRINTED_ROWS
        return [f"… and {left_out:,} {'earlier' if self._prints_last else 'more'}"] if left_out > 0 else []

    def __repr__(self) -> str:
        return "\n".join(filter(None, [self._table("simple"), *map(printable, self._footnotes())])) or "[]"

    def _repr_html_(self) -> str:
        return self._table("html") + "".join(f"<p>{html.escape(note)}</p>" for note in self._footnotes())
