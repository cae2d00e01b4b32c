import os
import re
from unittest import mock

from hypothesis import given
from hypothesis import strategies as st

from gpudash.model.text_tables import table

CELLS = st.lists(st.text("abc", min_size=1, max_size=70), max_size=6).map(" ".join)
TABLES = st.integers(1, 11).flatmap(
    lambda count: st.lists(st.lists(CELLS, min_size=count, max_size=count), min_size=1, max_size=4)
)


@given(TABLES, st.integers(40, 200), st.booleans())
def test_no_table_is_wider_than_the_terminal_and_no_text_is_lost(rows, columns, has_headings):
    headings = [f"some_long_word_{number}" for number in range(len(rows[0]))] * has_headings
    with mock.patch.dict(os.environ, COLUMNS=str(columns)):
        text = table(rows, headings, "simple" if has_headings else "plain")
    assert max(map(len, text.splitlines()), default=0) <= columns
    assert sorted(re.findall("[abc]", text)) == sorted(re.findall("[abc]", str(rows)))


def test_a_long_line_of_code_goes_under_its_row_in_one_piece(monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    code = "del first_model, second_model, their_optimizer"
    lines = table([["model", "4.0 MiB", code], ["x", "1.0 MiB", ""]], ["name", "size", "release"]).splitlines()
    assert lines[2:] == ["model   4.0 MiB", f"    release: {code}", "x       1.0 MiB"]
