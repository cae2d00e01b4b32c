"""What is read from the bytecode of a running function. It differs from one Python to the next."""

import contextlib
import sys

import pytest

from gpudash.analysis.oom import loops


def position_in(code):
    """Runs the code, and gives the position of its first call of `here()`."""
    found = []

    def here(*_):
        found.append(loops.Position(sys._getframe(1).f_code, sys._getframe(1).f_lasti, True, False))
        return 1

    exec(code, {"here": here, "cat": here, "kept": [], "table": {}, "total": 0, "context": contextlib.nullcontext()})
    return found[0]


@pytest.mark.parametrize(
    ("code", "names"),
    [
        ("for i in range(2):\n    y = here()\n    if i:\n        y = 2\n    else:\n        kept.append(y)", {"kept"}),
        ("while total < 2:\n    total += here()", {"total"}),
        ("for i in range(2):\n    total = cat(\n[total, i])", {"total"}),
        ("for i in range(2):\n    total = total + here()", {"total"}),
        ("for i in range(2):\n    total = here(total)", set()),
        ("for i in range(2):\n    table['last'] = here()", set()),
        ("for i in range(2):\n    table[i] = here()", {"table"}),
        ("with context:\n    pass\nfor i in range(2):\n    kept.append(i)\nhere()", set()),
    ],
)
def test_only_the_loop_that_is_running_adds_to_a_name(code, names):
    assert {each.name for each in position_in(code).additions(is_called_in_loop=False)} == names


@pytest.mark.parametrize(
    ("statement", "names"),
    [
        ("total = cat([total, i])", {"total"}),
        ("table[0] = cat([table.get(0), i])", {"table"}),
        ("kept.append(here())", {"kept"}),
        ("table[i] = cat([1, 2])", set()),
        ("total += here()", set()),
    ],
)
def test_filling_or_summing_does_not_lengthen_a_tensor(statement, names):
    found = position_in(f"for i in range(2):\n    {statement}").additions(is_called_in_loop=False)
    assert {each.name for each in found if each.can_lengthen} == names


@pytest.mark.parametrize(
    "statement",
    [
        "table[i] = here()",
        "table[i, total] = here()",
        "table[f'{i}_{total}'] = here()",
        "table[str(i.real + 1)] = here()",
        "table[0][i] = here()",
        "table[0].update(a=here())",
        "table[i - i].setdefault(total, here())",
        "holder.table[i] = here()",
    ],
)
@pytest.mark.parametrize("is_local", [False, True])
def test_a_container_is_told_from_its_keys(statement, is_local):
    lines = [
        "table, total, holder = {0: {}}, 0, here",
        "holder.table = table",
        "for i in range(1):",
        f"    {statement}",
    ]
    code = "\n    ".join(["def run():", *lines]) + "\nrun()" if is_local else "\n".join(lines)
    assert {each.name for each in position_in(code).additions(is_called_in_loop=False)} == {"table"}


def test_a_comprehension_is_told_from_a_loop():
    codes = ("[here() for _ in range(2)]", "list(here() for _ in range(2))", "for _ in range(2):\n    [*kept, here()]")
    assert [position_in(code).is_in_comprehension for code in codes] == [True, True, False]
