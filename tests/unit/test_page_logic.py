"""The page's pure modules, run in Node against what Python says."""

import random

from gpudash.model.gpu import Device, device_label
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


def test_the_page_and_python_name_a_gpu_alike(node):
    indices = [(0, 0), (0, 1), (None, 1), (1, None)]
    devices = [Device(index=index, nvml_index=other, name="GPU", uuid="GPU-a", key="a") for index, other in indices]
    shown = node('import { deviceLabel } from "./core/format.js"; answer(given.map(deviceLabel));', devices)
    assert shown == [*map(device_label, devices)] == ["cuda:0", "cuda:0 (GPU 1)", "GPU 1", "cuda:1"]


def test_the_state_of_the_connection_follows_from_the_evidence(node):
    live = {"origin": {"state": "live", "process": "pid 1"}}
    job, file = live | {"jobs": {"opened": 2}}, {"origin": {"state": "replay"}}
    cases = [  # with the state, and whether the process takes commands
        ({"parts": {}}, "connecting", False),
        ({"parts": live}, "live", True),
        ({"parts": live, "isDeaf": True}, "kernel busy", True),
        ({"parts": live, "updates": "awaited"}, "connecting", True),
        ({"parts": live, "updates": "overdue", "isDeaf": True}, "no signal", False),
        ({"parts": job | {"is_silent": True}}, "no signal", False),
        ({"parts": live, "kernel": "unreachable"}, "lost", False),
        ({"parts": live, "kernel": "gone", "updates": "awaited"}, "ended", False),
        ({"parts": live, "kernel": "gone", "isServed": True}, "lost", False),
        ({"parts": job, "kernel": "gone"}, "lost", False),
        ({"parts": {"origin": {"state": "ended"}}}, "ended", False),
        ({"parts": file, "isDeaf": True}, "replay", False),
        ({"parts": file, "kernel": "gone"}, "lost", False),
    ]
    code = """
    import { connectionOf } from "./core/connection.js";
    const usual = { kernel: "connected", updates: "fresh", isDeaf: false, isServed: false };
    const found = given.map((each) => connectionOf({ ...usual, ...each, parts: new Map(Object.entries(each.parts)) }));
    answer(found.map(({ state, isAnswering }) => [state, isAnswering]));
    """
    assert node(code, [evidence for evidence, *_ in cases]) == [expected for _, *expected in cases]
