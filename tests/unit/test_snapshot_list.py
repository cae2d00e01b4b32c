"""The snapshots that a dashboard keeps."""

import time

import pytest

import gpudash
from gpudash.analysis.snapshot.parse import parse
from gpudash.commands.table import GetOomSnapshot, GetSnapshotPage, RemoveSnapshot, TakeSnapshot
from gpudash.files.stores import FolderStore
from gpudash.widgets.snapshot_viewer import MOST_SNAPSHOTS, SnapshotViewer
from tests.snapshots import segment
from tests.support import MIB
from tests.unit.test_snapshot_page_logic import OPEN_SNAPSHOT, as_text


class Process:
    """It held 100 MiB at its OOM, and holds 279 now."""

    def __init__(self, history):
        self.update_since = history.update_since

    def run(self, command):
        return parse([segment(0, 100 if isinstance(command, GetOomSnapshot) else 279)]).pack()


def names(viewer):
    return [each["name"] for each in viewer.update_since(None).parts["snapshots"]["items"]]


@pytest.fixture
def viewer(history, tmp_path):
    opened = SnapshotViewer(Process(history), store=FolderStore(tmp_path))
    opened.update_since(None)
    return opened


def test_growth_is_in_time_order_whichever_is_taken_or_shown_first(viewer, node):
    viewer.run(TakeSnapshot())
    oom = GetOomSnapshot(time=time.time() - 60)
    pages = [viewer.run(oom), viewer.run(oom), viewer.run(GetSnapshotPage())]
    assert [name.split(",")[0] for name in names(viewer)] == ["Snapshot 2", "Snapshot 1"]
    code = "answer([snapshot.data.otherIsLater, snapshot.devices.get(0).data.growth.items[0].change_bytes]);"
    assert [node(OPEN_SNAPSHOT + code, {"packed": as_text(page)}) for page in pages] == [
        [later, 179 * MIB] for later in (True, True, False)
    ]


def test_a_full_list_refuses_another_and_loses_none(viewer):
    for _ in range(MOST_SNAPSHOTS):
        viewer.run(TakeSnapshot())
    before = names(viewer)
    with pytest.raises(gpudash.UnavailableError, match="Remove one"):
        viewer.run(TakeSnapshot())
    viewer.run(RemoveSnapshot(name=before[-1]))
    viewer.run(TakeSnapshot())
    assert names(viewer)[:-1] == before[:-1]
    assert names(viewer)[-1].startswith(f"Snapshot {MOST_SNAPSHOTS + 1},")
    with pytest.raises(gpudash.UnavailableError, match="has been removed"):
        viewer.run(GetSnapshotPage(name=before[-1]))


def test_another_load_of_a_served_page_has_them_and_another_process_does_not(viewer, history, clock, tmp_path):
    viewer.run(TakeSnapshot())
    assert len(names(SnapshotViewer(Process(history), store=FolderStore(tmp_path)))) == 1
    assert names(SnapshotViewer(Process(type(history)(clock)), store=FolderStore(tmp_path))) == []
