import pandas as pd
import pytest

import gpudash
from tests.snapshots import MARKUP, START_US, TORCH, entry, frames, freed, opened, segment, timed, training
from tests.support import MIB


def mib(rows, name="site", size="requested_bytes"):
    return [(getattr(row, name), getattr(row, size) / MIB) for row in rows]


def test_a_history_that_starts_late_is_replayed_from_its_end():
    snapshot = opened(training())
    assert (snapshot.devices, snapshot.warnings) == ([0, 1], [])
    assert list(snapshot.curve()["requested_bytes"] / MIB) == [10, 30, 30, 60, 100, 100, 100, 70, 70, 30]
    assert list(snapshot.curve()["reserved_bytes"] / MIB) == [40, 40, *[120] * 8]
    summary = snapshot.summary()
    assert (summary.peak_at, summary.ooms, summary.releasable_bytes) == (3, 1, 80 * MIB)
    assert summary.fragmentation_share == 10 / 120
    assert [(event.kind, event.at, event.end_at) for event in snapshot.events()] == [
        ("annotation", 1, 3),
        ("oom", 4, 4),
    ]


def test_a_moment_and_a_range_give_what_was_alive_and_the_blocks():
    snapshot = opened(training())
    assert mib(snapshot.call_sites(at="peak"))[:2] == [(f"train.py:7 {MARKUP}", 70), ("train.py:7 load", 20)]
    assert mib(snapshot.blocks(at=5.5), "state", "size_bytes")[3:] == [
        ("pending free", 30),
        ("allocated", 40),
        ("free", 10),
    ]
    assert [(each.made_at, each.freed_at) for each in snapshot.allocations(at=(6, 8))] == [
        (3, 8),
        (0, None),
        (None, None),
    ]
    assert mib(snapshot.allocations(at="peak", search="LINEAR.py"), "category") == [
        ("activations", 40),
        ("activations", 30),
    ]
    assert snapshot.growth(at=(0, "end")) == snapshot.growth()
    assert mib(snapshot.growth(at=(1, 2)), size="change_bytes") == [(f"train.py:7 {MARKUP}", 30)]


def test_without_times_places_count_entries():
    raw = training()
    for each in raw["device_traces"][0]:
        del each["time_us"]
    summary = opened(raw).summary()
    assert (summary.timeline_unit, summary.peak_at, summary.end_at) == ("entries", 4, 9)


def test_a_contradictory_trace_leaves_the_segments_and_a_warning():
    raw = training()
    del raw["device_traces"][0][-1]
    snapshot = opened(raw)
    assert "neither freed nor held" in snapshot.warnings[0]
    assert (snapshot.summary().reserved_bytes, snapshot.summary().peak_requested_bytes) == (120 * MIB, None)
    with pytest.raises(gpudash.UnavailableError, match="contradicts"):
        snapshot.call_sites(at="peak")


def test_pools_are_named_and_only_the_default_one_is_releasable():
    pools = [{"segment_pool_id": pool} for pool in ((0, 0), (3, 0), (0, 2))]
    snapshot = opened([segment(20 * place, -20, stream=5, **pool) for place, pool in enumerate(pools)])
    expected = [("default pool", 20), ("CUDA graph pool 3", 0), ("private pool 2", 0)]
    assert mib(snapshot.pools(), "pool", "releasable_bytes") == expected


def test_expandable_segments_join_split_and_give_back_whole_pages():
    trace = [entry("segment_map", 0, 40), entry("segment_map", 40, 60), entry("segment_unmap", 20, 20)]
    segments = [segment(0, -20, is_expandable=True), segment(40, 5, -55, is_expandable=True)]
    snapshot = opened({"segments": segments, "device_traces": [timed([*trace, entry("alloc", 40, 5)])]})
    assert mib(snapshot.blocks(at=1), "state", "size_bytes") == [("free", 100)]
    assert snapshot.summary().releasable_bytes == 60 * MIB


def test_old_blocks_and_empty_snapshots_open():
    old = {"size": 2048, "state": "active_allocated", "history": [{"real_size": 2000, "frames": frames("old")}]}
    [found] = opened([{"device": 1, "address": 4096, "total_size": 2048, "blocks": [old]}]).allocations()
    assert (found.address, found.requested_bytes, found.site) == (4096, 2000, "train.py:7 old")
    empty = opened({"segments": [], "device_traces": [[]]})
    assert "No segments" in repr(empty)
    with pytest.raises(gpudash.UnknownDeviceError, match="no segments and no history"):
        empty.summary()


@pytest.mark.parametrize(
    ("stack", "site"),
    [
        (
            ["?? c10::malloc", f"{TORCH}/functional.py einsum", "/venv/site-packages/einops/a.py f", "mine"],
            "train.py:7 mine",
        ),
        (
            [f"{TORCH}/functional.py einsum", "/venv/site-packages/einops/a.py f", "/usr/lib/python3.11/runpy.py run"],
            "einops/a.py:7 f",
        ),
        (["/tmp/torchinductor_user/ab/cab.py call", "/home/torch/lib/model.py forward"], "model.py:7 forward"),
        (["?? c10::malloc", "?? torch::autograd::generated::MmBackward0::apply()"], "backward: MmBackward0"),
        (["/src/alloc.c malloc", "/opt/bin/train main"], "train:7 main"),
    ],
)
def test_a_call_site_is_the_users_own_frame(stack, site):
    assert opened([segment(0, (2, frames(*stack)))]).call_sites()[0].site == site


def test_the_difference_of_two_snapshots_is_by_call_site():
    before = opened([segment(0, (4, frames("cache")), (6, frames("gone")), (2, frames("same")))])
    after = opened([segment(0, (2, frames("same")), (4, frames("cache")), (4, frames("cache")))])
    assert mib(after.diff(before), "function", "change_bytes") == [("cache", 4), ("gone", -6)]
    assert opened([]).diff(before)[-1].change_bytes == -6 * MIB


def test_tables_go_into_pandas_and_figures_keep_text_as_text():
    snapshot = opened(training())
    for rows in (snapshot.pools(), snapshot.blocks(), snapshot.allocations(), snapshot.call_sites(), snapshot.events()):
        assert list(pd.DataFrame(rows).columns) == list(rows[0].to_dict())
        assert "<img" not in rows._repr_html_()
    assert pd.DataFrame(snapshot.curve()).requested_bytes.max() == 100 * MIB
    timeline = snapshot.plot_timeline()
    assert max(sum(trace.y for trace in timeline.data if trace.stackgroup)) == 100
    for figure in (timeline, snapshot.plot_blocks(at="peak"), snapshot.plot_flame(at="peak")):
        assert "&lt;img" in str(figure.to_dict())
        assert "<img" not in str(figure.to_dict())


def test_thinning_keeps_a_late_peak_of_one_entry():
    """pytorch#158364"""
    trace = [each for _ in range(5000) for each in (entry("alloc", 0, 1), *freed(0, 1))]
    trace[-30:-27] = [entry("alloc", 0, 9), *freed(0, 9)]
    [band, *_] = opened({"segments": [segment(0, -20)], "device_traces": [timed(trace)]}).plot_timeline().data
    assert (max(band.y), band.x[-1]) == (9, 14_999)
    assert len(band.y) < 2000


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"at": "middle"}, "peak"),
        ({"at": 99}, "0 to 8.0 seconds"),
        ({"at": (3, 1)}, "ends before"),
        ({"device": 4}, "cuda:0, cuda:1"),
        ({"search": 1}, "name"),
    ],
)
def test_a_bad_argument_names_what_would_do(arguments, words):
    with pytest.raises(gpudash.GpudashError, match=words):
        opened(training()).call_sites(**arguments)


def test_files_of_one_name_are_told_apart():
    encoder, decoder = (frames("forward", file=f"/home/user/{part}/model.py") for part in ("encoder", "decoder"))
    alone, both = opened([segment(0, (10, encoder))]), opened([segment(0, (10, encoder), (20, decoder))])
    assert [each.site for each in alone.call_sites()] == ["model.py:7 forward"]
    assert [each.site for each in both.call_sites()] == ["decoder/model.py:7 forward", "encoder/model.py:7 forward"]
    assert [(each.site, each.change_bytes) for each in both.diff(alone)] == [("decoder/model.py:7 forward", 20 * MIB)]


def test_a_pool_has_its_pending_frees():
    raw = segment(0, 10, -30)
    raw["blocks"][0]["state"] = "active_pending_free"
    [pool] = opened([raw]).pools()
    assert (pool.free_bytes, pool.pending_free_bytes, pool.releasable_bytes) == (30 * MIB, 10 * MIB, 40 * MIB)


def test_the_timeline_has_a_line_that_reaches_a_peak_of_no_duration():
    trace = [entry("alloc", 0, 10), entry("alloc", 10, 90), *freed(10, 90), *freed(0, 10)]
    times = [START_US, *[START_US + 10**6] * 3, *[START_US + 2 * 10**6] * 2]
    entries = [each | {"time_us": time} for each, time in zip(trace, times, strict=True)]
    figure = opened({"segments": [segment(0, -100)], "device_traces": [entries]}).plot_timeline()
    traces = {each.name: each for each in figure.data}
    assert (max(traces["Total"].y), traces["Peak"].x, traces["Peak"].y) == (100, (1,), (100,))


def test_a_librarys_lines_are_told_apart_under_one_line_of_the_users():
    def under_trainer(function):
        return frames(
            f"{TORCH}/functional.py linear",
            f"/venv/site-packages/lib/model.py {function}",
            "/venv/site-packages/lib/trainer.py train",
            "main",
        )

    before = opened([segment(0, (4, under_trainer("attend")))])
    after = opened([segment(0, (4, under_trainer("attend")), (6, under_trainer("project")))])
    assert mib(after.call_sites()) == [
        ("train.py:7 main > lib/model.py:7 project", 6),
        ("train.py:7 main > lib/model.py:7 attend", 4),
    ]
    assert mib(after.diff(before), "function", "change_bytes") == [("main", 6)]


def test_weights_that_a_loaders_threads_make_are_parameters():
    stack = frames(
        "/venv/site-packages/transformers/core_model_loading.py _job", "/usr/lib/python3.11/threading.py run"
    )
    assert mib(opened([segment(0, (4, stack))]).categories(), "category") == [("parameters", 4)]
