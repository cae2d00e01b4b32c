"""Reads from a function's bytecode which names its loops add to, and which it is still going to use.

Bytecode is there also for code that has no source file, such as that of `python -c`.
"""

import dis
import functools
import itertools
import re
import types
from collections.abc import Iterable
from typing import NamedTuple

_ADDING_METHODS = ("append", "appendleft", "extend", "add", "insert", "update", "setdefault")
_CONCATENATION = re.compile(r"^(cat|[hv]stack)$|concat")
_NAMING = ("LOAD_", "STORE_")


class Statement(NamedTuple):
    """The instructions up to and including one that stores or drops a value."""

    end: int
    """The offset of its last instruction."""
    words: tuple[str, ...]
    """The variables, attributes and strings in it."""
    adds_to: frozenset[str]
    """Such as `outputs` for `outputs.append(y)`, and `total` for `total += loss`."""
    adds_to_lasting: frozenset[str]
    """Those of them that are not locals, and so outlive the call."""
    concatenates: bool


_NO_STATEMENT = Statement(0, (), frozenset(), frozenset(), concatenates=False)


class _Word(NamedTuple):
    """A name that an instruction loads or stores."""

    text: str
    is_local: bool


def _words(instruction: dis.Instruction) -> list[_Word]:
    values = instruction.argval if type(instruction.argval) is tuple else [instruction.argval]
    is_naming, is_local = instruction.opname.startswith(_NAMING), "_FAST" in instruction.opname
    return [_Word(each, is_local) for each in values if type(each) is str and is_naming]


def _statement(instructions: list[dis.Instruction]) -> Statement:
    last, loaded = instructions[-1], [word for each in instructions[:-1] for word in _words(each)]
    concatenates = any(_CONCATENATION.search(word.text) for word in loaded)
    sums = any(each.argrepr == "+=" or each.opname == "INPLACE_ADD" for each in instructions)
    targets = {owner for owner, method in itertools.pairwise(loaded) if method.text in _ADDING_METHODS}
    if last.opname == "STORE_SUBSCR":
        targets.update(loaded[-2:])
    elif concatenates or sums:
        targets.update(set(_words(last)) & set(loaded))
    words = tuple(word.text for word in (*loaded, *_words(last)))
    lasting = frozenset(word.text for word in targets if not word.is_local)
    return Statement(last.offset, words, frozenset(word.text for word in targets), lasting, concatenates)


@functools.lru_cache(maxsize=256)
def _read(code: types.CodeType) -> tuple[list[Statement], list[tuple[int, int]], list[int]]:
    """Gives the statements, the first and last offset of each loop, and the last of each comprehension."""
    instructions, statements, first = list(dis.get_instructions(code)), [], 0
    for index, each in enumerate(instructions):
        if each.opname.startswith(("STORE_", "POP_TOP", "RETURN_")):
            statements.append(_statement(instructions[first : index + 1]))
            first = index + 1
    names = {each.offset: each.opname for each in instructions}
    returns = [offset for offset, name in names.items() if name.startswith("RETURN_")]
    back = [(each.argval, each.offset) for each in instructions if "JUMP" in each.opname and each.argval < each.offset]
    # From Python 3.12, handlers stand after the function's end and jump back into it. Those are no loops.
    loops = [(top, end) for top, end in back if names[top] == "FOR_ITER" or not any(top < at < end for at in returns)]
    ends = dict(loops)  # of several jumps back to one place, the last ends the loop
    pairs = itertools.pairwise(instructions)
    return (
        statements,
        list(ends.items()),
        [jump.offset for add, jump in pairs if add.opname in ("LIST_APPEND", "MAP_ADD")],
    )


def added_to_by(code: types.CodeType) -> set[str]:
    """Gives the names that a function adds to and that outlive its call."""
    return {name for each in _read(code)[0] for name in each.adds_to_lasting}


class Position(NamedTuple):
    """Where one running function stood."""

    code: types.CodeType
    offset: int
    is_users: bool
    is_in_model: bool
    """Whether it was called, however indirectly, by a module's `forward`."""

    def _loops(self) -> list[tuple[int, int]]:
        """Innermost first."""
        return sorted(((top, end) for top, end in _read(self.code)[1] if top <= self.offset <= end), reverse=True)

    def _between(self, first: int, last: float) -> list[Statement]:
        return [each for each in _read(self.code)[0] if first <= each.end <= last]

    @property
    def is_in_loop(self) -> bool:
        return bool(self._loops())

    @property
    def is_in_comprehension(self) -> bool:
        """Whether a list was being built that has no name yet."""
        return self.code.co_name == "<genexpr>" or any(end in _read(self.code)[2] for _, end in self._loops())

    def _same_turn(self) -> list[Statement]:
        return self._between(*self._loops()[0]) if self.is_in_loop else self._between(self.offset, float("inf"))

    @property
    def statement(self) -> Statement:
        return next(iter(self._between(self.offset, float("inf"))), _NO_STATEMENT)

    def words_of_this_turn(self) -> set[str]:
        """Gives the words of its innermost loop, or if there is none, of the code that is still to run."""
        return {word for each in self._same_turn() for word in each.words}

    def words_ahead(self) -> set[str]:
        """Gives the words of all its code that may still run."""
        first = min([self.offset, *(top for top, _ in self._loops())])
        return {word for each in self._between(first, float("inf")) for word in each.words}

    def added_to(self, *, is_called_in_loop: bool) -> set[str]:
        if is_called_in_loop:
            statements = self._between(*self._loops()[-1]) if self.is_in_loop else []
            return added_to_by(self.code).union(*(each.adds_to for each in statements))
        return {name for loop in self._loops() for each in self._between(*loop) for name in each.adds_to}


def under_loops(positions: Iterable[Position]) -> list[tuple[Position, bool]]:
    """Gives those inside a loop that is outside the model, each with whether it was called from one.

    The positions come innermost first. A loop inside a model goes over its layers, not over steps.
    """
    found, is_called_in_loop = [], False
    for each in reversed(list(positions)):
        has_own = each.is_in_loop and not each.is_in_model
        found += [(each, is_called_in_loop)] * (is_called_in_loop or has_own)
        is_called_in_loop |= has_own
    return found
