import gzip
import io
import json
import os
import pickle
import struct
import subprocess
import sys

import pytest

import gpudash
from gpudash.demo.source import RECORDING
from gpudash.files import decode, progress
from tests.snapshots import entry, opened, real_files, saved, segment, training
from tests.support import MIB

PICKLED = pickle.dumps(training())
AS_JSON = json.dumps(training(), indent=1)


def inspect(*arguments):
    command = [sys.executable, "-m", "gpudash", "inspect", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(("path", "expected"), real_files("devices"))
def test_real_files_give_their_figures_also_after_saving(path, expected, tmp_path):
    report = json.loads(inspect(path, "--json").stdout)
    assert {key: {name: report["devices"][key][name] for name in each} for key, each in expected.items()} == expected
    assert bool(report["warnings"]) == ("inconsistent" in path.name)
    assert not report["devices"]["0"].get("leak_suspects")
    snapshot = gpudash.load_snapshot(path)
    snapshot.save(tmp_path / "again")
    again = pickle.loads((tmp_path / "again").read_bytes())
    assert opened(again).to_dict()["devices"] == snapshot.to_dict()["devices"]
    original = pickle.loads(path.read_bytes())
    assert again["device_traces"][0] == [{"frames": []} | each for each in original["device_traces"][0]]


@pytest.mark.parametrize(
    "content",
    [
        *(pickle.dumps(training(), protocol) for protocol in (0, 1, 2, 5)),
        gzip.compress(PICKLED),
        gzip.compress(AS_JSON.encode()),
        AS_JSON.encode("utf-8-sig"),
        AS_JSON.encode("utf-16"),
    ],
    ids=range(8),
)
def test_the_format_is_told_from_the_content(content, tmp_path):
    (tmp_path / "snapshot.json").write_bytes(content)
    snapshot = gpudash.load_snapshot(tmp_path / "snapshot.json")
    assert snapshot.allocations(at="peak") == opened(training()).allocations(at="peak")


def changed(change):
    raw = training()
    change(raw)
    return pickle.dumps(raw)


BAD_FILES = {
    "it is empty": b"",
    "cut short": PICKLED[:-30],
    "it is cut short": gzip.compress(PICKLED)[:-4],
    "cut short, as when": AS_JSON[: len(AS_JSON) // 2].encode(),
    "gzip stream is damaged": gzip.compress(PICKLED)[:-8] + bytes(8),
    "damaged at line 2": b'{\n"segments": oops, "more": 1}',
    "neither a pickle nor JSON": b"step,loss\n1,0.5\n",
    "profiler's trace": b'{"traceEvents": []}',
    "neither segments nor device traces": pickle.dumps({"weights": [1.0]}),
    "not a snapshot: it is a gpudash recording": RECORDING.read_bytes(),
    "'total_size' of segment 1 is '80'": changed(lambda raw: raw["segments"][1].update(total_size="80")),
    "blocks add up to": changed(lambda raw: raw["segments"][0]["blocks"].pop()),
    "overlap": changed(lambda raw: raw["segments"].append(segment(20, 4))),
    "entry 2 of device 0 has no 'addr'": changed(lambda raw: raw["device_traces"][0][2].pop("addr")),
    "'size' of entry 3 of device 0 is -5": changed(lambda raw: raw["device_traces"][0][3].update(size=-5)),
    "a frame is 'text'": changed(lambda raw: raw["device_traces"][0][0].update(frames=["text"])),
    "trace entries, and the limit is": pickle.dumps({"device_traces": [[entry("alloc", 0, 1)] * 200_000] * 1000}),
    "nested": b"[" * 100_000,
    "levels deep": b"\x80\x04})" + b"\x85" * 2_000_000 + b"Ns.",
    "far more than a real file of its size": b"\x80\x04]r" + struct.pack("<I", 2**30) + b".",
    "far longer": b"\x80\x04})" + b"2\x86" * 200 + b"Ns.",
    "500 times its size": gzip.compress(b"[" + b" " * (100 * MIB)),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_refused_with_its_cause(cause, tmp_path):
    (tmp_path / "bad").write_bytes(BAD_FILES[cause])
    with pytest.raises(gpudash.FileFormatError, match=cause):
        gpudash.load_snapshot(tmp_path / "bad")


def test_a_file_over_the_limit_is_not_read(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(decode.MAX_BYTES + 1)
    with pytest.raises(gpudash.FileFormatError, match="larger than 16 GiB"):
        gpudash.load_snapshot(tmp_path / "huge")


@pytest.mark.parametrize("protocol", [0, 4])
def test_a_pickle_that_names_a_global_is_not_run(protocol, tmp_path):
    class Runs:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "bad").write_bytes(pickle.dumps(Runs() if protocol else {"segments": [Runs()]}, protocol))
    with pytest.raises(gpudash.FileFormatError, match=r"names '\w+\.mkdir'"):
        gpudash.load_snapshot(tmp_path / "bad")
    assert not (tmp_path / "ran").exists()


def test_inspect_prints_compares_and_keeps_files(tmp_path):
    new, old = saved(tmp_path / "new", training()), saved(tmp_path / "old", [segment(0, 10, -30)])
    text = inspect(new, "--since", old, "--html", tmp_path / "page.html").stdout
    assert all(words in text for words in ("cuda:1", "asking for 900.0 MiB", "Cause: capacity", "+20.0 MiB"))
    page = (tmp_path / "page.html").read_bytes()
    for arguments, cause in [
        ([new, "--html", tmp_path / "page.html"], "--overwrite"),
        ([new, "--html", new, "--overwrite"], "the input itself"),
        ([tmp_path / "page.html"], "HTML"),
        ([tmp_path / "absent"], "No such file"),
    ]:
        failed = inspect(*arguments)
        assert (failed.returncode, failed.stdout, failed.stderr.count("\n")) == (1, "", 1)
        assert cause in failed.stderr
    assert (page, new.read_bytes()) == ((tmp_path / "page.html").read_bytes(), PICKLED)


def test_inspect_reads_a_recording():
    report = json.loads(inspect(RECORDING, "--json").stdout)
    assert max(each["maximum"].get("allocated_bytes") or 0 for each in report["devices"].values()) > MIB


def test_opening_a_file_imports_no_torch(tmp_path):
    code = "import sys, gpudash; gpudash.load_snapshot(sys.argv[1]).plot_timeline(); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code, saved(tmp_path / "s", training())]) == b"False\n"


def test_a_long_load_shows_progress_on_a_terminal(tmp_path, monkeypatch):
    terminal = type("Terminal", (io.StringIO,), {"isatty": lambda _: True})()
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    gpudash.load_snapshot(saved(tmp_path / "large", training()))
    assert "large:" in terminal.getvalue()
    assert "%" in terminal.getvalue()
