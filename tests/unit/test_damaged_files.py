import json
import subprocess
import sys

import pytest

from tests.snapshots import saved, training
from tests.support import ROOT, on_simulator
from tests.traces import step, written

EVENTFUL_RUN = """
import sys, time, gpudash, torch
with gpudash.record(sys.argv[1]), gpudash.mark("load"):
    kept = torch.empty(1 << 20, device="cuda")
    gpudash.settings["cudnn.benchmark"] = True
    time.sleep(2.5)
    try:
        torch.empty(1 << 40, device="cuda")
    except torch.OutOfMemoryError:
        pass
"""


def recorded(path):
    subprocess.run([sys.executable, "-c", EVENTFUL_RUN, path], env=on_simulator(), check=True)
    return path


SAMPLES = {
    "snapshot": lambda path: saved(path, training()),
    "trace": lambda path: written(path, step()),
    "recording": recorded,
}


@pytest.mark.parametrize("kind", SAMPLES)
def test_a_damaged_file_ends_in_a_result_or_our_error(kind, tmp_path):
    command = [sys.executable, "-m", "tests.damaged_files", kind, SAMPLES[kind](tmp_path / kind), "200"]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr
    assert json.loads(run.stdout).keys() == {"opened", "refused"}
