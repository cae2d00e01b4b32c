"""Gives each cell a span on the graphs."""

import re

from gpudash.sampling.sampler import Sampler
from gpudash.sampling.spans import OpenSpan

_LONGEST_CODE = 48
_QUOTED = re.compile(r"""(["']).*?(\1|$)""")


def label(number: int, code: str) -> str:
    """Labels a cell with its number and first line, less strings and comments: they can be secrets, and recordings get
    shared.
    """
    lines = (line.strip() for line in code.splitlines())
    first = next((line for line in lines if line and not line.startswith(("%%gpudash", "#"))), "")
    first = (
        re.split(r"[ =]", first)[0] if first.startswith(("%", "!")) else _QUOTED.sub(r"\1…\1", first).partition("#")[0]
    )
    return f"In[{number}] {first[:_LONGEST_CODE]}{'…' * (len(first) > _LONGEST_CODE)}".strip()


class CellSpans:
    """Begins and ends a span as each cell does."""

    def __init__(self, sampler: Sampler) -> None:
        self._sampler = sampler
        self._open: OpenSpan | None = None

    def begin(self, number: int, code: str) -> None:
        self.end()
        self._open = self._sampler.spans.begin("cell", label(number, code))

    def end(self) -> None:
        span, self._open = self._open, None
        if span:
            self._sampler.spans.end(span)
