import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpudash.histories.store import HistoryStore
from gpudash.model.timeline import curve_of
from gpudash.model.updates import Cursor, Mark

HOUR = 3600
steps = st.sampled_from([0.1, 1, 7, 61, 290, 1000])


def curve(history, name="x"):
    return curve_of(history.update_since(None), name)


@given(st.lists(st.tuples(steps, st.none() | st.integers(0, 1 << 40)), min_size=1, max_size=80))
def test_no_extreme_vanishes_within_a_day(samples):
    history, now = HistoryStore(lambda: 0), 1000.5
    for step, value in samples:
        now += step
        history.add("x", now, value)
    drawn, values = curve(history), [value for _, value in samples if value is not None]
    assert list(drawn.times) == sorted(drawn.times)
    assert max((high for high in drawn.maximum if high is not None), default=None) == max(values, default=None)
    assert min((low for low in drawn.minimum if low is not None), default=None) == min(values, default=None)


def test_two_days_fit_in_bounded_rows_and_the_last_day_keeps_its_spike(history, clock):
    for second in range(48 * HOUR):
        history.add("x", clock.now + second, {HOUR: 99, 25 * HOUR: 50}.get(second, 1))
    drawn, end = curve(history), clock.now + 48 * HOUR
    assert len(drawn.times) < 2500
    assert end - drawn.times[0] == pytest.approx(24 * HOUR, abs=300)
    assert max(drawn.maximum) == 50
    assert drawn.times[-300:] == tuple(end - age for age in range(300, 0, -1))


def test_a_young_series_is_only_its_samples(history, clock):
    times = tuple(clock.now + 2.5 + second for second in range(100))
    for when in times:
        history.add("x", when, when % 7)
    assert curve(history).times == times


def test_a_reader_gets_only_what_is_new_and_a_stranger_gets_everything(history, clock):
    history.add("x", clock.now, 1)
    history.put("part", "same")
    first = history.update_since(None)
    history.add("x", clock.now + 0.1, None)
    history.put("part", "same")
    history.mark(Mark(time=clock.now, kind="oom", text="Out of memory"))
    second = history.update_since(first.cursor)
    assert (second.samples, second.parts, len(second.marks)) == ({"x": [clock.now + 0.1, None]}, {}, 1)
    assert history.update_since(Cursor("other", second.upto)).parts == {"part": "same"}


def test_a_flood_of_marks_pushes_out_no_oom(history, clock):
    history.mark(Mark(time=clock.now, kind="oom", text="Out of memory"))
    for _ in range(5000):
        history.mark(Mark(time=clock.now + 1, kind="setting", text="flip"))
    marks = history.update_since(None).marks
    assert (marks[0].kind, len(marks)) == ("oom", 1001)
