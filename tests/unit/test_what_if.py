import json
import random
import subprocess
import sys

import pytest

import gpudash
from gpudash.analysis.allocator.replay import Replay
from gpudash.demo.source import RECORDING
from gpudash.widgets import what_if_page
from tests.snapshots import MARKUP, entry, freed, opened, outgrowing, real_files, saved, segment, training
from tests.support import GIB, MIB

EXPANDABLE = {"allocator.expandable_segments": True}


@pytest.mark.parametrize(("path", "devices"), real_files("devices"))
def test_a_real_history_reproduces_its_own_peak(path, devices):
    snapshot = gpudash.load_snapshot(path)
    for device in map(int, devices):
        if (peak := snapshot.summary(device).peak_reserved_bytes) is None:
            with pytest.raises(gpudash.UnavailableError, match="nothing to replay"):
                snapshot.what_if(device=device)
        else:
            found = snapshot.what_if(device=device)
            assert (found.peak_reserved_bytes, found.fidelity) == (peak, 1)


def test_the_figures_and_the_curves():
    snapshot = opened(outgrowing())
    found = snapshot.what_if(EXPANDABLE)
    assert (found.peak_reserved_bytes, found.saves_bytes, found.fits) == (120 * MIB, 100 * MIB, True)
    assert (found.curve()["reserved_bytes"] // MIB).tolist() == [0, 0, 100, 100, 100, 100, 120]
    assert [max(trace.y) for trace in found.plot().data] == [120, 220, 120]
    assert json.loads(json.dumps(snapshot.best_settings().to_dict()))["items"][0] == found.to_dict()

    tight, small = (snapshot.what_if(total_bytes=mib * MIB) for mib in (150, 110))
    assert (tight.fits, tight.retries, tight.spare_bytes) == (True, 1, 30 * MIB)
    assert (tight.saves_bytes, "CUDA context" in tight.note) == (0, True)
    assert "ignores the collection" in snapshot.what_if({"allocator.garbage_collection_threshold": 0.5}).note
    assert (small.fits, small.failed_at, small.failed_request_bytes) == (False, 5, 120 * MIB)
    assert MARKUP in small.verdict
    assert "<img" not in small._repr_html_() + snapshot.best_settings(total_bytes=110 * MIB)._repr_html_()
    assert snapshot.best_settings(total_bytes=110 * MIB).advice.startswith("None of the settings that were tried")


def test_more_than_the_recorded_peak_is_not_said_to_fit_a_gpu_of_unknown_size():
    found = opened(outgrowing()).what_if({"allocator.roundup_power2_divisions": 2})
    raw = outgrowing()
    raw["device_traces"][0][2:4], raw["segments"][1] = [], segment(200, 100)
    larger = opened(raw).what_if({"allocator.roundup_power2_divisions": 2})
    assert (found.fits, larger.peak_reserved_bytes, larger.fits) == (True, 256 * MIB, None)
    assert "give its size" in larger.missing["fits"]


def test_the_line_to_paste_keeps_other_options_and_nothing_for_a_shell_to_run():
    given = "pinned_num_register_threads:8,backend:$(reboot),a;b:1"
    line = opened(outgrowing(PYTORCH_CUDA_ALLOC_CONF=given, gpudash_variable="rm -r")).best_settings().environment
    assert line == "PYTORCH_ALLOC_CONF=expandable_segments:True,pinned_num_register_threads:8"


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"settings": "expandable_segments:True"}, gpudash.InvalidArgumentError, "map keys to values"),
        ({"settings": {"expandable_segments": True}}, gpudash.UnknownSettingError, "Did you mean"),
        ({"settings": {"allocator.max_split_size_mb": 5}}, gpudash.InvalidArgumentError, "takes"),
        ({"settings": {"matmul.precision": "high"}}, gpudash.InvalidArgumentError, "cannot follow"),
        ({"settings": {"allocator.memory_fraction": 0.5}}, gpudash.UnavailableError, "needs total_bytes"),
        ({"total_bytes": 24}, gpudash.InvalidArgumentError, "size in bytes"),
        ({"total_bytes": float("nan")}, gpudash.InvalidArgumentError, "size in bytes"),
        ({"device": 3}, gpudash.UnknownDeviceError, "nothing of cuda:3"),
    ],
)
def test_a_bad_argument_is_named(arguments, error, words):
    with pytest.raises(error, match=words):
        opened(outgrowing()).what_if(**arguments)


def damaged(choices):
    raw = choices.choice([outgrowing, training])()
    parts = [*raw["segments"], *raw["device_traces"][0], *(each for s in raw["segments"] for each in s["blocks"])]
    for part in choices.sample(parts, 2):
        key = choices.choice(["size", "total_size", "addr", "address", "stream", "is_expandable", "device_free"])
        part[key] = choices.choice([0, 1, 3 * MIB, 2**45, 2**52, part.get(key, 0) + MIB])
    odd = [True, -1, 0.5, 3, 2**70, "x", {"1": 3}]
    names = ["expandable_segments", "max_split_size", "garbage_collection_threshold", "roundup_power2_divisions"]
    raw["allocator_settings"] = {name: choices.choice(odd) for name in choices.sample(names, 2)}
    raw["allocator_settings"]["gpudash_cuda:0"] = {
        name: choices.choice([*odd, GIB]) for name in ("total_bytes", "room_bytes", "memory_fraction")
    }
    return raw


def test_a_damaged_history_is_ranked_or_refused():
    choices, ranked = random.Random(0), 0
    for _ in range(300):
        try:
            ranked += len(opened(damaged(choices)).best_settings(device=0, total_bytes=choices.choice([None, GIB]))) > 1
        except gpudash.GpudashError:
            continue
    assert ranked > 30


def test_a_history_that_would_take_quadratic_time_is_refused():
    def on_stream(stream):
        made = [entry("segment_alloc", 0, 20), entry("alloc", 0, 20), *freed(0, 20), entry("segment_free", 0, 20)]
        return [each | {"stream": stream} for each in made]

    snapshot = opened({"segments": [], "device_traces": [[each for index in range(1200) for each in on_stream(index)]]})
    with pytest.raises(gpudash.UnavailableError, match="in good time"):
        snapshot.what_if()


def test_no_scenario_is_replayed_twice_however_many_were_asked_for(monkeypatch):
    snapshot, run, replays = opened(outgrowing()), Replay.run, []
    snapshot.what_if()
    monkeypatch.setattr(Replay, "run", lambda replay: replays.append(replay) or run(replay))
    rows = sum(len(snapshot.best_settings(total_bytes=mib * MIB)) for mib in range(130, 250, 10))
    assert len(replays) == rows


def test_a_long_history_is_replayed_for_a_saved_page_only_on_request(monkeypatch):
    monkeypatch.setattr(what_if_page, "_MOST_ENTRIES_UNASKED", 3)
    contents = opened(outgrowing())._contents
    assert "what_if=True" in what_if_page.for_offline_page(contents, is_asked_for=False)[0]["advice"]
    assert what_if_page.for_offline_page(contents, is_asked_for=True)[0]["environment"]


def test_the_command_prints_the_same_without_torch(tmp_path):
    def inspect(*arguments):
        code = "import sys; sys.modules['torch'] = None; from gpudash.cli.main import main; main()"
        command = [sys.executable, "-c", code, "inspect", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    path, snapshot = saved(tmp_path / "run.pickle", outgrowing()), opened(outgrowing())
    assert repr(snapshot.best_settings()) in inspect(path, "--what-if").stdout
    report = json.loads(inspect(path, "--json", "--gpu-gib", 0.125).stdout)
    assert report["devices"]["0"]["what_if"] == snapshot.best_settings(total_bytes=128 * MIB).to_dict()
    assert "not for recordings" in inspect(RECORDING, "--what-if").stderr
    assert "nothing to replay" in inspect(saved(path, [segment(0, 10)]), "--what-if").stderr
