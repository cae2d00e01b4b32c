"""The page windows a snapshot by itself, and must agree with the functions."""

import base64
import pickle

import pytest

from gpudash.analysis.snapshot import bands, page_data
from gpudash.analysis.snapshot.contents import Contents
from gpudash.analysis.snapshot.parse import parse
from tests.snapshots import entry, real_files, segment, timed, training

OPEN_SNAPSHOT = """
import { SnapshotData } from "./memory/snapshot/snapshot_data.js";
const snapshot = await SnapshotData.from(Buffer.from(given.packed, "base64"));
"""
SCRIPT = """
import { ExplorerSelection } from "./memory/snapshot/selection.js";
import { figuresOf, groupsAt } from "./memory/snapshot/layout.js";
const history = snapshot.devices.get(0);
const selection = new ExplorerSelection(snapshot, history, {}, () => {});
selection.searchFor(given.search);
const thinned = history.tellingMoments(history.whole, 50);
answer({
  moments: given.moments.map((moment) => ({
    pools: groupsAt(history, moment).map(({ segments }) => figuresOf(segments)),
    sites: [...selection.bySite(selection.alive([moment, moment]))]
      .map(([site, { bytes }]) => [snapshot.data.sites[site][0], bytes]),
  })),
  thinned,
  levels: history.levels(thinned, selection.bands, history.data.leaders.length + 1).map((level) => [...level]),
});
"""


def as_text(packed):
    return base64.b64encode(packed).decode()


def check(node, raw, search=""):
    contents = Contents(parse(raw), "")
    found = contents.devices[0]
    last = found.history.last_moment
    moments = sorted({found.history.peak_moment, *range(0, last, 1 + last // 12), last})
    page = node(
        OPEN_SNAPSHOT + SCRIPT, {"packed": as_text(page_data.pack(contents)), "moments": moments, "search": search}
    )
    for moment, drawn in zip(moments, page["moments"], strict=True):
        pools = [pool.to_dict() for pool in found.pools(moment)]
        assert [pool | each for pool, each in zip(pools, drawn["pools"], strict=True)] == pools
        sites = found.call_sites(found.alive(moment, moment, search))
        assert sorted(drawn["sites"]) == sorted([site.site, site.requested_bytes] for site in sites)
    assert found.history.requested[page["thinned"]].max() == found.history.requested.max()
    assert len(page["thinned"]) <= 3 * 52
    assert page["levels"] == bands.levels(found, bands.leading_sites(found), page["thinned"], search).tolist()


@pytest.mark.parametrize(("path", "_"), real_files("devices"))
def test_on_real_files(node, path, _):
    check(node, pickle.loads(path.read_bytes()))


def test_with_a_search_pending_frees_and_expandable_segments(node):
    check(node, training())
    check(node, training(), "Linear")
    trace = [
        entry("segment_map", 0, 40),
        entry("segment_map", 40, 60),
        entry("segment_unmap", 20, 20),
        entry("alloc", 40, 5),
    ]
    segments = [segment(0, -20, is_expandable=True), segment(40, 5, -55, is_expandable=True)]
    check(node, {"segments": segments, "device_traces": [timed(trace)]})
