"""Reads from a function's bytecode which names its loops add to, and which it is still going to use.

Bytecode is there also for code that has no source file, such as that of `python -c`.
"""

import dis
import functools
import itertools
import math
import re
import types
from collections.abc import Iterable
from typing import NamedTuple

_ADDING_METHODS = ("append", "appendleft", "extend", "add", "insert", "update", "setdefault")
_CONCATENATION = re.compile(r"^(cat|[hv]stack)$|concat")
_OLD_SUMS = ("INPLACE_ADD", "BINARY_ADD")  # before Python 3.11
_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT")
_NAMING = ("LOAD_", "STORE_")


class Addition(NamedTuple):
    """A name that a statement adds to, such as `outputs` in `outputs.append(y)` or `total` in `total += loss`."""

    name: str
    is_local: bool
    can_lengthen: bool
    """Whether it could make one tensor longer. Neither `+=` nor `out[rows] = y` can."""


class Statement(NamedTuple):
    """The instructions up to and including one that stores or drops a value."""

    end: int
    """The offset of its last instruction."""
    words: tuple[str, ...] = ()
    """The variables, attributes and strings in it."""
    additions: frozenset[Addition] = frozenset()
    concatenates: bool = False


class _Code(NamedTuple):
    """A function's statements and loops."""

    statements: list[Statement]
    loops: list[tuple[int, int]]
    """The first and the last offset of each."""
    comprehension_ends: list[int]


class _Word(NamedTuple):
    """A name that an instruction loads or stores."""

    text: str
    is_local: bool


def _words(instruction: dis.Instruction) -> list[_Word]:
    values = instruction.argval if type(instruction.argval) is tuple else [instruction.argval]
    is_naming, is_local = instruction.opname.startswith(_NAMING), "_FAST" in instruction.opname
    return [_Word(each, is_local) for each in values if type(each) is str and is_naming]


def _is_adding_method(instruction: dis.Instruction) -> bool:
    return instruction.opname in ("LOAD_ATTR", "LOAD_METHOD") and instruction.argval in _ADDING_METHODS


def _owner(instructions: list[dis.Instruction], *, keys: int = 0) -> list[_Word]:
    """Gives the name in the expression that these instructions end with: `b` for both `a.b` and `a.b[c]`.

    `keys` is how many values they push after that expression. The list is empty if it has no name.
    """
    for each in reversed(instructions):
        words, pushed = _words(each), dis.stack_effect(each.opcode, each.arg, jump=False)
        if keys < len(words) and (not keys or keys < pushed):  # from Python 3.13, one instruction can load two names
            return [words[-1 - keys]]
        if not keys and each.opname != "BINARY_SUBSCR" and each.argrepr != "[]":
            break
        keys -= pushed
    return []


def _statement(instructions: list[dis.Instruction]) -> Statement:
    last, loaded = instructions[-1], [word for each in instructions[:-1] for word in _words(each)]
    concatenates = any(_CONCATENATION.search(word.text) for word in loaded)
    sums = any(
        each.opname in _OLD_SUMS or (each.opname == "BINARY_OP" and "+" in each.argrepr) for each in instructions
    )
    methods = (index for index, each in enumerate(instructions) if _is_adding_method(each))
    found = {Addition(*owner, can_lengthen=True) for index in methods for owner in _owner(instructions[:index])}
    if last.opname == "STORE_SUBSCR":
        # `state["last"] = x` replaces what it put there the time before.
        replaces = not (concatenates or sums) and any(each.opname in _CONSTANTS for each in instructions[-2:-1])
        owners = [] if replaces else _owner(instructions[:-1], keys=1)
        found.update(Addition(*each, concatenates and loaded.count(each) > 1) for each in owners)
    elif concatenates or sums:
        found.update(Addition(*each, concatenates) for each in _words(last) if each in loaded)
    words = tuple(word.text for word in (*loaded, *_words(last)))
    return Statement(last.offset, words, frozenset(found), concatenates)


@functools.lru_cache(maxsize=256)
def _read(code: types.CodeType) -> _Code:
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
    comprehension_ends = [jump.offset for add, jump in pairs if add.opname in ("LIST_APPEND", "MAP_ADD")]
    return _Code(statements, list(ends.items()), comprehension_ends)


def lasting_additions(code: types.CodeType) -> set[Addition]:
    """Gives what a function adds to that outlives its call."""
    return {each for statement in _read(code).statements for each in statement.additions if not each.is_local}


def _words_of(statements: Iterable[Statement]) -> set[str]:
    return {word for each in statements for word in each.words}


class Position(NamedTuple):
    """Where one running function stood."""

    code: types.CodeType
    offset: int
    is_users: bool
    is_in_model: bool
    """Whether it was called, however indirectly, by a module's `forward`."""

    def _loops(self) -> list[tuple[int, int]]:
        """Innermost first."""
        return sorted(((top, end) for top, end in _read(self.code).loops if top <= self.offset <= end), reverse=True)

    def _between(self, first: int, last: float) -> list[Statement]:
        return [each for each in _read(self.code).statements if first <= each.end <= last]

    @property
    def is_in_loop(self) -> bool:
        return bool(self._loops())

    @property
    def is_in_comprehension(self) -> bool:
        """Whether a list was being built that has no name yet."""
        ends = _read(self.code).comprehension_ends
        return self.code.co_name == "<genexpr>" or any(end in ends for _, end in self._loops())

    @property
    def statement(self) -> Statement:
        return next(iter(self._between(self.offset, math.inf)), Statement(self.offset))

    def words_of_this_turn(self) -> set[str]:
        """Gives the words of its innermost loop, or if there is none, of the code that is still to run."""
        return _words_of(self._between(*self._loops()[0])) if self.is_in_loop else self.words_that_follow()

    def words_that_follow(self) -> set[str]:
        """Gives the words further down, apart from those in a loop that has not begun."""
        later = [(top, end) for top, end in _read(self.code).loops if top > self.offset]
        statements = self._between(self.offset, math.inf)
        return _words_of(each for each in statements if not any(top <= each.end <= end for top, end in later))

    def words_ahead(self) -> set[str]:
        """Gives the words of all its code that may still run."""
        return _words_of(self._between(min([self.offset, *(top for top, _ in self._loops())]), math.inf))

    def additions(self, *, is_called_in_loop: bool) -> set[Addition]:
        """Gives what its running loops add to, and if a loop calls it, what outlives the call."""
        found = {each for loop in self._loops() for statement in self._between(*loop) for each in statement.additions}
        return found | lasting_additions(self.code) if is_called_in_loop else found


def under_loops(positions: Iterable[Position]) -> list[tuple[Position, bool]]:
    """Gives those inside a loop that is outside the model, each with whether it was called from one.

    The positions come innermost first. A loop inside a model goes over its layers, not over steps.
    """
    found, is_called_in_loop = [], False
    for each in reversed(list(positions)):
        has_own = each.is_in_loop and not each.is_in_model
        if is_called_in_loop or has_own:
            found.append((each, is_called_in_loop))
        is_called_in_loop |= has_own
    return found
