import csv
import gzip
import subprocess
import sys

import pytest

import gpudash
from gpudash.demo import playback
from gpudash.histories.store import HistoryStore
from gpudash.model.gpu import Device
from gpudash.model.timeline import curve_of
from gpudash.model.updates import Mark, Update
from gpudash.recording import recording_file
from gpudash.recording.recorder import RecordingEncoder
from gpudash.recording.writing import RecordCompressor
from gpudash.sources.replay import ReplaySource
from tests.support import ROOT

START, SECONDS, SPIKE_AT = 1_700_000_000.5, 7200, 1021


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """Two hours, and the curve that the live history had at two moments."""
    path, now, live = tmp_path_factory.mktemp("replay") / "run.gpudash", START, {}
    history, encoder = HistoryStore(lambda: now), RecordingEncoder()
    history.put("devices", [Device(index=0, nvml_index=0, name="GPU", uuid="GPU-a", key="a")])
    with path.open("wb") as file:
        file.write(encoder.compressor.header({}))
        for second in range(SECONDS):
            now = START + second
            history.add("a/allocated_bytes", now, 9999 if second == SPIKE_AT else second % 17)
            history.put("step", second)
            if second in (SPIKE_AT, SECONDS - 100):
                history.mark(Mark(time=now, kind="oom", text="=cmd, 'x'"))
            file.write(encoder.next_bytes(history))
            if second in (SPIKE_AT + 30, SECONDS - 1):
                live[now] = curve_of(history.update_since(None), "a/allocated_bytes")
        file.write(encoder.compressor.end(now))
    return path, live


def test_any_moment_of_a_recording_is_what_the_live_history_held_then(recorded):
    path, live = recorded
    for (moment, curve), mark_count in zip(live.items(), (1, 2), strict=True):
        replayed = gpudash.history(source=path, at=moment)
        ours = replayed.curves["allocated_bytes"]
        assert (ours.times[-300:], ours.maximum[-300:]) == (curve.times[-300:], curve.maximum[-300:])
        assert (ours.times[:40], ours.mean[:40]) == (curve.times[:40], curve.mean[:40])
        assert (max(ours.maximum), len(replayed.marks), replayed.note) == (9999, mark_count, None)
    assert not gpudash.history(source=path, at=START + SPIKE_AT - 1).marks
    with pytest.raises(gpudash.InvalidArgumentError, match="not in it"):
        gpudash.history(source=path, at=5)


def test_no_position_of_the_scrubber_loses_the_spike(recorded):
    for second in range(SPIKE_AT, SPIKE_AT + 600, 20):
        assert max(gpudash.history(source=recorded[0], at=START + second).curves["allocated_bytes"].maximum) == 9999


def test_csv_has_the_history_and_export_has_every_sample(recorded, tmp_path):
    def rows(name):
        with (tmp_path / name).open() as file:
            return list(csv.DictReader(file))

    history = gpudash.history(source=recorded[0])
    history.to_csv(tmp_path / "history.csv")
    assert len(rows("history.csv")) == len(history.curves["allocated_bytes"].times) + 2
    with pytest.raises(FileExistsError):
        history.to_csv(tmp_path / "history.csv")
    subprocess.run([sys.executable, "-m", "gpudash", "export", recorded[0], tmp_path / "all.csv"], check=True)
    assert len(rows("all.csv")) == SECONDS + 2
    spike, mark = rows("all.csv")[SPIKE_AT : SPIKE_AT + 2]
    assert (spike["series"], spike["maximum"], mark["text"]) == ("allocated_bytes", "9999", "'=cmd, 'x'")


def test_a_loop_keeps_its_gpu_from_one_lap_to_the_next(monkeypatch, clock):
    monkeypatch.setattr(playback.clock, "now", clock)
    played = recording_file.read(ROOT / "tests/released/version1.gpudash")  # it begins before the GPU was found
    loop = playback.LoopedPlayback(played, skipped_parts=())
    while loop.history.clock() < played.end + 5:
        clock.now += 0.1
        loop.advance()
        assert len(loop.history.parts()["devices"]) == 1


@pytest.mark.parametrize(
    "pack",
    [bytes, gzip.compress, lambda text: text.replace(b"\n", b"\n\n", 9).strip()],
    ids=["gunzipped", "gzipped again", "edited"],
)
def test_a_recording_that_was_unpacked_gives_the_same_history(recorded, tmp_path, pack):
    (copy := tmp_path / "run.gpudash").write_bytes(pack(gzip.decompress(recorded[0].read_bytes())))
    assert gpudash.history(source=copy).to_dict() == gpudash.history(source=recorded[0]).to_dict()


def test_a_recording_of_days_is_read_only_as_far_back_as_a_history_reaches(tmp_path):
    compressor, hours = RecordCompressor(), 24 * 20
    pieces, device = [compressor.header({})], Device(index=0, nvml_index=0, name="GPU", uuid="GPU-a", key="a")
    for hour in range(hours):
        now = round(START) + 3600 * hour
        marks = [Mark(time=now, kind="oom", text="early")] * (hour == 3)
        buckets = {"a/allocated_bytes": {60: [now - 120, hour, hour, hour]}}
        update = Update("t", 0, 0, now, {}, {"a/allocated_bytes": [now, hour]}, buckets, marks)
        pieces += [compressor.summary(update), compressor.frame(update, {"devices": [device]})]
    (path := tmp_path / "long.gpudash").write_bytes(b"".join(pieces) + compressor.end(now))
    recording = recording_file.read(path)
    update = ReplaySource(recording).update_since(None)
    assert recording.summary.cache_info().misses == 25
    assert (update.samples["a/allocated_bytes"][-1], [mark.text for mark in update.marks]) == (hours - 1, ["early"])
