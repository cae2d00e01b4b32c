"""The page's pure modules, run in Node against what Python says."""

import random

from gpudash.model.timeline import curve_of
from gpudash.model.units import format_field
from gpudash.model.updates import Mark


def test_after_lost_updates_a_catch_up_leaves_the_page_with_pythons_rows(node, history, clock):
    noise, updates, cursor = random.Random(0), [], None
    for _ in range(200):
        for _ in range(4):
            clock.now += 0.25
            history.add("x", clock.now, noise.choice([None, noise.randrange(99)]))
        history.mark(Mark(time=clock.now, kind="oom", text="Out of memory"))
        updates.append(history.update_since(cursor))
        cursor = updates[-1].cursor
    given = {"arrived": updates[:50] + updates[70:], "catchUp": history.update_since(updates[49].cursor)}
    code = """
    given.arrived.forEach((update) => store.apply(update));
    const before = [store.hasGap, store.cursor];
    store.apply(given.catchUp);
    answer([before, store.hasGap, store.rows("x").map((row) => [row.time, row.high]), store.marks.length]);
    """
    before, has_gap, rows, mark_count = node(code, given)
    curve = curve_of(history.update_since(None), "x")
    assert (before, has_gap, mark_count) == ([True, list(updates[49].cursor)], False, 200)
    assert rows == [list(row) for row in zip(curve.times, curve.maximum, strict=True)]


def test_a_long_view_is_thinned_and_keeps_its_spikes(node, history, clock):
    start = clock.now
    for second in range(3 * 3600):
        history.add("x", start + second, {100: 900, 9000: -5, 10700: 700}.get(second, second % 3))
    code = f"store.apply(given); answer(thinLine(store.rows('x'), [{start}, {start + 3 * 3600}], 100));"
    values = [value for _, value in node(code, history.update_since(None))]
    assert len(values) <= 204
    assert {900, -5, 700} <= set(values)


def test_a_lane_is_the_mean_of_each_column_and_empty_where_unsampled(node, history):
    for when, share in [(1, 0), (2, 1), (3, 0), (4, 1), (5, None), (6, None)]:
        history.add("x", when, share)
    code = "store.apply(given); answer(thinLane(store.rows('x'), columnEdges([0, 6], 3)));"
    assert node(code, history.update_since(None)) == [1, 0.5, None, None]


def test_the_page_and_python_write_values_alike(node):
    pairs = [("used_bytes", size) for size in (0, 512, 200_000, 5 << 20, 3 << 30)]
    pairs += [("busy_share", 0.304), ("power_watts", 61.2), ("handle", 255), ("sm_clock_mhz", 1410)]
    shown = node("answer(given.map(([name, value]) => formatField({ [name]: value }, name)));", pairs)
    assert shown == [format_field(name, value) for name, value in pairs]
