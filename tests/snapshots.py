"""Small snapshots of our own, and the real ones in ../shared/recordings."""

import itertools
import json
import pickle

import pytest

import gpudash
from tests.support import MIB, ROOT

RECORDINGS = ROOT.parent / "shared" / "recordings"
BASE = 0x7F0000000000
START_US = 1_800_000_000_000_000
MARKUP = "<img src=x onerror=alert(1)></script>"
TORCH = "/venv/lib/python3.11/site-packages/torch"


def real_files(key):
    """Parameters: each file's path and its figures. A snapshot has them under "devices", a trace under "streams"."""
    if not RECORDINGS.is_dir():
        return [pytest.param(None, None, marks=pytest.mark.skip(reason=f"{RECORDINGS} is absent"))]
    expected = json.loads((RECORDINGS / "expected.json").read_text())
    return [pytest.param(RECORDINGS / name, each[key], id=name) for name, each in expected.items() if key in each]


def frames(*names, file="/home/user/train.py"):
    """Innermost first. A name can bring its file, as "file name"."""
    parts = [name.split(" ", 1) if name.startswith(("/", "??")) else (file, name) for name in names]
    return [{"filename": where, "name": name, "line": 7} for where, name in parts]


def segment(at_mib, *blocks, device=0, **more):
    """A block is its size in MiB, negative if it is free, or a pair of that and its stack."""
    address, made = BASE + at_mib * MIB, []
    for block in blocks:
        mib, stack = block if isinstance(block, tuple) else (block, [])
        state, size = "inactive" if mib < 0 else "active_allocated", abs(mib) * MIB
        made.append({"address": address, "size": size, "requested_size": size, "state": state, "frames": stack})
        address += size
    total = sum(block["size"] for block in made)
    common = {"device": device, "address": BASE + at_mib * MIB, "stream": 0, "segment_type": "large"}
    return common | {"total_size": total, "blocks": made} | more


def entry(action, at_mib, mib, stack=(), **more):
    return {"action": action, "addr": BASE + at_mib * MIB, "size": mib * MIB, "stream": 0, "frames": list(stack)} | more


def freed(at_mib, mib):
    return [entry("free_requested", at_mib, mib), entry("free_completed", at_mib, mib)]


def timed(entries):
    """One a second."""
    return [each | {"time_us": START_US + 1_000_000 * second} for second, each in enumerate(entries)]


def training():
    """The history starts late, peaks at 100 MiB at second 3, and has an OOM at 4 and an annotation from 1 to 3."""
    oom = {"action": "oom", "size": 900 * MIB, "device_free": 5 * MIB, "stream": 0, "frames": frames("greedy", "main")}
    load, spike = frames("load", "main"), frames(f"{TORCH}/nn/modules/linear.py forward", MARKUP, "main")
    trace = [
        entry("alloc", 10, 20, load),
        entry("segment_alloc", 100, 80),
        entry("alloc", 100, 30, spike),
        entry("alloc", 130, 40, spike),
        oom,
        *freed(100, 30),
        *freed(130, 40),
    ]
    marks = [
        {"name": MARKUP, "stage": stage, "device": 0, "time_us": START_US + us}
        for stage, us in (("START", 10**6), ("END", 3 * 10**6))
    ]
    segments = [segment(0, 10, (20, load), -10), segment(100, -80), segment(0, 4, device=1)]
    return {"segments": segments, "device_traces": [timed(trace), []], "external_annotations": marks}


def outgrowing(**allocator_settings):
    """A block of 100 MiB is freed, and then one of 120 MiB needs a segment of its own."""
    first = [entry("segment_alloc", 200, 100), entry("alloc", 200, 100), *freed(200, 100)]
    second = [entry("segment_alloc", 0, 120), entry("alloc", 0, 120, frames(MARKUP))]
    segments = [segment(0, (120, frames(MARKUP))), segment(200, -100)]
    return {"segments": segments, "device_traces": [timed(first + second)], "allocator_settings": allocator_settings}


def opened(raw):
    return gpudash.load_snapshot(raw)


def saved(path, raw):
    path.write_bytes(pickle.dumps(raw))
    return path


def program(sites, *, file="/home/user/train.py", main_line=90, oom_second=None):
    """`sites` are a line of `step`, the MiB that it allocates, and whether that is kept. All are alive at the peak."""
    places = list(itertools.accumulate((mib for _, mib, _ in sites), initial=0))
    stacks = [
        [{"filename": file, "name": "step", "line": line}, {"filename": file, "name": "<module>", "line": main_line}]
        for line, *_ in sites
    ]
    blocks = [(at, mib, stack, is_kept) for at, (_, mib, is_kept), stack in zip(places, sites, stacks, strict=False)]
    trace = [entry("alloc", at, mib, stack) for at, mib, stack, _ in blocks]
    trace = timed(trace + [each for at, mib, _, is_kept in blocks if not is_kept for each in freed(at, mib)])
    if oom_second:
        trace.append({"action": "oom", "size": MIB, "stream": 0, "time_us": START_US + oom_second * 10**6})
    whole = segment(0, *((mib, stack) if is_kept else -mib for _, mib, stack, is_kept in blocks))
    return {"segments": [whole], "device_traces": [trace]}
