"""Facts about the software and the GPUs, for the System tab and for bug reports."""

import html
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass

from gpudash.model.errors import InvalidArgumentError, briefly
from gpudash.model.result import Result, Row
from gpudash.model.text_tables import table
from gpudash.model.units import printable

Scalar = bool | int | float | str | None


@dataclass(frozen=True, kw_only=True, repr=False)
class Fact(Result):
    """One thing that is true of the software or the GPUs. The end of its key gives its unit.

    Attributes:
        value: One for each GPU, by CUDA's index, if its section has columns.
        shown: The value as the System tab shows it.
        warning: What is wrong with it, if anything is.
    """

    key: str
    label: str
    value: Scalar | tuple[Scalar, ...]
    shown: tuple[str, ...]
    warning: str | None = None


@dataclass(frozen=True, kw_only=True, repr=False)
class Section(Row):
    """Facts that are shown together. With `columns`, each has a value for every GPU."""

    title: str
    facts: tuple[Fact, ...]
    columns: tuple[str, ...] = ()
    note: str | None = None

    def rows(self) -> list[list[str]]:
        """Gives the rows of the section's table, or no rows if nothing in it is known."""
        is_blank = all(fact.value is None for fact in self.facts)
        return [] if is_blank else [[fact.label, *fact.shown] for fact in self.facts]

    def footnotes(self) -> list[str]:
        reasons = dict.fromkeys(f"Unknown: {reason}." for fact in self.facts for reason in fact.missing.values())
        return [*reasons, *filter(None, [self.note])]


def _code(text: str) -> str:
    """Gives Markdown that shows the text as it is, also in a table."""
    return "`" + printable(text).replace("`", "'").replace("|", "\\|") + "`" if text.strip() else ""


@dataclass(frozen=True, kw_only=True, repr=False)
class System(Row):
    """Facts about the software and the GPUs. `system["cudnn.version"]` is the value of one.

    Attributes:
        can_start_cuda: Whether some facts wait for CUDA to be started.
    """

    sections: tuple[Section, ...]
    has_torch: bool
    can_start_cuda: bool

    @property
    def facts(self) -> dict[str, Fact]:
        """Each fact by its key. One whose value is `None` has the reason in `missing`."""
        return {fact.key: fact for section in self.sections for fact in section.facts}

    @property
    def warnings(self) -> list[str]:
        """What is wrong with the set-up, in sentences."""
        return [fact.warning for fact in self.facts.values() if fact.warning]

    def __iter__(self) -> Iterator[str]:
        return iter(self.facts)

    def __getitem__(self, key: str) -> Scalar | tuple[Scalar, ...]:
        if not isinstance(key, str) or key not in self.facts:
            raise InvalidArgumentError(f"There is no fact {briefly(key)}. The facts are: {', '.join(self.facts)}.")
        return self.facts[key].value

    def to_markdown(self) -> str:
        """Gives the facts as Markdown, for a bug report."""
        blocks = [f"- Warning: {_code(warning)}" for warning in self.warnings]
        for section in self.sections:
            headings = ["", *(section.columns or ["Value"])]
            rows = [headings, ["---"] * len(headings), *(list(map(_code, row)) for row in section.rows())]
            lines = "\n".join(f"| {' | '.join(row)} |" for row in rows) if section.rows() else ""
            blocks += [f"### {section.title}", lines, *map(_code, section.footnotes())]
        return "\n\n".join(filter(None, blocks)) + "\n"

    def __repr__(self) -> str:
        blocks = [printable(f"Warning: {warning}") for warning in self.warnings]
        for section in self.sections:
            rows = table(section.rows(), ["", *section.columns] if section.columns else [], "plain", indent=2)
            body = "\n".join(filter(None, [rows, *map(printable, section.footnotes())]))
            blocks.append(f"{printable(section.title)}\n{textwrap.indent(body, '  ')}")
        return "\n\n".join(blocks)

    def _repr_html_(self) -> str:
        blocks = [f"<p><b>Warning:</b> {html.escape(warning)}</p>" for warning in self.warnings]
        for section in self.sections:
            headings = ["", *section.columns] if section.columns else []
            blocks += [f"<h4>{html.escape(section.title)}</h4>", table(section.rows(), headings, "html")]
            blocks += [f"<p>{html.escape(note)}</p>" for note in section.footnotes()]
        return "".join(blocks)
