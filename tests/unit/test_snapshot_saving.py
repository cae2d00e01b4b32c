"""What PyTorch's viewer needs of a saved file. Its code is not in torch's wheels, so these stand in for running it."""

import pickle
import pickletools

import pytest

import gpudash
from tests.snapshots import entry, frames, opened, real_files, saved, segment, training

# The viewer has its own unpickler, which stops at any other opcode.
KNOWN_OPCODES = {
    *("PROTO", "FRAME", "STOP", "MARK", "MEMOIZE", "BINGET", "LONG_BINGET", "BINPUT", "LONG_BINPUT"),
    *("NONE", "NEWTRUE", "NEWFALSE", "BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT"),
    *("BINUNICODE", "SHORT_BINUNICODE", "EMPTY_TUPLE", "TUPLE", "TUPLE1", "TUPLE2", "TUPLE3"),
    *("EMPTY_LIST", "LIST", "APPEND", "APPENDS", "EMPTY_DICT", "DICT", "SETITEM", "SETITEMS"),
}
ODD_SNAPSHOTS = {
    "training": training(),
    "no history": {"segments": [segment(0, 2), segment(0, 4, device=3)]},
    "a history of the first GPU alone": {
        "segments": [segment(0, 2), segment(0, 4, device=1)],
        "device_traces": [[entry("alloc", 0, 2, frames("é" * 500))]],
    },
}


def check_for_the_viewer(snapshot, path):
    snapshot.save(path)
    opcodes = [(opcode.name, argument) for opcode, argument, _ in pickletools.genops(path.read_bytes())]
    assert {name for name, _ in opcodes} <= KNOWN_OPCODES
    assert opcodes[0] == ("PROTO", 4)

    raw = pickle.loads(path.read_bytes())
    for each in raw["segments"]:
        assert each["device"] < len(raw["device_traces"]), "its menu lists only the GPUs that have a trace"
        address = each["address"]
        for block in each["blocks"]:
            assert block["address"] == address, "it places a block by the sizes before it"
            assert block["state"] in ("active_allocated", "active_pending_free", "inactive")
            address += block["size"]
    for event in (event for trace in raw["device_traces"] for event in trace):
        assert {"oom": "device_free", "snapshot": "size"}.get(event["action"], "addr") in event


@pytest.mark.parametrize(("path", "_"), real_files("devices"))
def test_a_real_snapshot_is_saved_as_the_viewer_needs_it(path, _, tmp_path):
    check_for_the_viewer(gpudash.load_snapshot(path), tmp_path / "saved")


@pytest.mark.parametrize("name", ODD_SNAPSHOTS)
def test_an_odd_snapshot_is_saved_as_the_viewer_needs_it(name, tmp_path):
    check_for_the_viewer(opened(ODD_SNAPSHOTS[name]), tmp_path / "saved")


def test_forward_stacks_are_saved_again_and_odd_ones_are_passed_over(tmp_path):
    given = [["outer\n", "inner\n"], ["other\n"], [{"name": "f"}], 7]
    trace = [entry("alloc", 2 * place, 2, forward_frames=lines) for place, lines in enumerate(given)]
    path = saved(tmp_path / "theirs", {"segments": [segment(0, 2, 2, 2, 2)], "device_traces": [trace]})
    check_for_the_viewer(gpudash.load_snapshot(path), tmp_path / "ours")
    [again] = pickle.loads((tmp_path / "ours").read_bytes())["device_traces"]
    assert [each.get("forward_frames") for each in again] == [*given[:2], None, None]
