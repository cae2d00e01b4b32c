"""Opens damaged copies of a file and asks them everything, under a cap on time and memory.

    python -m tests.damaged_files snapshot|trace|recording FILE ROUNDS

It prints how many opened and how many were refused, and fails on any error that is not ours.
"""

import contextlib
import faulthandler
import gzip
import io
import json
import pickle
import random
import resource
import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path

import gpudash
from gpudash.analysis.snapshot import page_data
from gpudash.analysis.trace import chrome
from gpudash.analysis.trace.parse import parse
from gpudash.api import snapshot, trace
from gpudash.api.connecting import open_recording
from gpudash.cli.export import export
from gpudash.cli.inspection import inspect
from gpudash.widgets.wire import pack
from tests.mutation import confused, corrupted, mutated
from tests.snapshots import training

MOST_BYTES, MOST_SECONDS = 3 << 30, 60
ROUNDS_PER_FILE_ROUND = 25  # a file is read by a process of its own, which takes far longer


def ask_diff(before, after):
    with contextlib.suppress(gpudash.GpudashError):
        found = gpudash.diff_runs(before, after)
        json.dumps([repr(found), found.to_dict(), found.regressions()], allow_nan=False)


def ask_snapshot(opened):
    ask_diff(gpudash.load_snapshot(training()), opened)
    page_data.pack(snapshot.contents_of(opened))
    json.dumps([repr(opened), opened.to_dict()], allow_nan=False)
    for device in opened.devices:
        assert sum(each.size_bytes for each in opened.blocks(device)) == opened.summary(device).reserved_bytes
        repr([opened.pools(device), opened.call_sites(device), opened.diff(opened, device)])
        with contextlib.suppress(gpudash.UnavailableError):  # it has no history
            assert all(each.size_bytes > 0 for each in opened.blocks(device, at="peak"))
            repr([opened.ooms(device), opened.events(device), opened.allocations(device, at="peak")])
            repr([opened.pools(device, at="start"), opened.categories(device, at="peak"), opened.curve(device)])
            repr([opened.growth(device), opened.leak_suspects(device)])


def ask_trace(opened):
    ask_diff(opened, opened)
    trace.page_data_of(opened).pack(whole=True)
    json.dumps([repr(opened), repr(opened.work()), opened.to_dict()], allow_nan=False)
    assert all(0 <= each.busy_share <= 1 for each in opened.streams())


def ask_recording(path):
    pack(open_recording(path).update_since(None))
    ask_diff(path, path)
    repr(gpudash.load_ranks(path))
    export(path, path.with_suffix(".csv"), overwrite=True)
    for ask in (gpudash.history, gpudash.spans, gpudash.findings, gpudash.last_oom):
        with contextlib.suppress(gpudash.GpudashError):  # the other answers may still be whole
            repr(ask(source=path))
    with contextlib.redirect_stdout(io.StringIO()):
        for as_json in (False, True):
            inspect(path, as_json=as_json, html=None, since=None, overwrite=False)


def damage_snapshot(content, luck, path):
    ask_snapshot(gpudash.load_snapshot(luck.choice([mutated, confused])(pickle.loads(content), luck)))


def damage_trace(content, luck, path):
    damaged = luck.choice([mutated, confused])(json.loads(content), luck)
    if found := chrome.from_value(json.loads(json.dumps(damaged))):
        ask_trace(trace.from_packed(parse(found).pack(), "damaged"))


def damage_recording(content, luck, path):
    records = [json.loads(line) for line in gzip.decompress(content).splitlines()]
    # One part at a time, or nearly every change would fall on a sample.
    place, key = luck.choice([(each["parts"], key) for each in records for key in each.get("parts", ())])
    if luck.random() < 0.5:
        place, key = records, luck.randrange(len(records))
    place[key] = (mutated([place[key]], luck) or [None])[0]
    path.write_bytes(b"".join(gzip.compress(json.dumps(each).encode() + b"\n", 1) for each in records))
    ask_recording(path)


KINDS = {
    "snapshot": (damage_snapshot, lambda path: ask_snapshot(gpudash.load_snapshot(path))),
    "trace": (damage_trace, lambda path: ask_trace(gpudash.load_trace(path))),
    "recording": (damage_recording, ask_recording),
}


def main(kind, file, rounds):
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    (damage, ask_file), content, outcomes = KINDS[kind], Path(file).read_bytes(), Counter()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "damaged")
        for seed in range(int(rounds)):
            faulthandler.dump_traceback_later(MOST_SECONDS, exit=True)
            try:
                if seed % ROUNDS_PER_FILE_ROUND:
                    damage(content, random.Random(seed), path)
                else:
                    path.write_bytes(corrupted(content, random.Random(seed)))
                    ask_file(path)
                outcomes["opened"] += 1
            except gpudash.GpudashError:
                outcomes["refused"] += 1
            except Exception:
                print(f"Seed {seed}:", traceback.format_exc(limit=-3), file=sys.stderr)
                outcomes["failed"] += 1
    print(json.dumps(outcomes))
    sys.exit(bool(outcomes["failed"]))


if __name__ == "__main__":
    main(*sys.argv[1:])
