import json
import subprocess

import pytest

import gpudash
from tests.jobs.running import RUN, SCRIPT, Running
from tests.support import MIB, on_simulator

CRASH = """
import torch
kept = torch.empty(5000 << 20, dtype=torch.uint8, device="cuda")
for size in range(9000, 9400, 2):
    try:
        torch.empty(size << 20, dtype=torch.uint8, device="cuda")
    except torch.OutOfMemoryError:
        pass
torch.empty(4000 << 20, dtype=torch.uint8, device="cuda")
"""


def test_a_job_answers_for_its_memory(tmp_path):
    with Running(tmp_path, SCRIPT) as job:
        job.training_jobs()
        job.execute("kept.append(torch.empty(700 << 20, dtype=torch.uint8, device='cuda'))")
        holders = gpudash.holders(source=job.pid)
        assert (holders[0].name, holders[0].size_bytes) == ("kept[0]", 700 * MIB)
        parts = gpudash.breakdown("cuda:0", source=job.pid)
        assert sum(each.size_bytes for each in parts.parts) == parts.total_bytes
        assert gpudash.last_oom(source=job.pid) is None
        job.execute("try: torch.empty(1 << 40, device='cuda')\nexcept torch.OutOfMemoryError: pass")
        assert gpudash.last_oom(source=job.pid).snapshot().summary().allocated_bytes > 700 * MIB
        assert (gpudash.release_tracebacks(source=job.pid), gpudash.findings(source=job.pid)) == (0, [])
        with pytest.raises(gpudash.UnavailableError, match="Code is running"):
            gpudash.release_cublas_workspaces(source=job.pid)


def test_a_crashed_scripts_recording_has_its_last_oom_and_the_snapshot(tmp_path):
    (tmp_path / "crash.py").write_text(CRASH)
    options = {"cwd": tmp_path, "env": on_simulator(), "capture_output": True}
    quiet = subprocess.Popen([*RUN, "--quiet", "crash.py"], cwd=tmp_path, env=on_simulator(), stderr=subprocess.PIPE)
    crashed = subprocess.run([*RUN, "--record", "run.gpudash", "crash.py"], check=False, **options)
    torchs, _, ours = crashed.stderr.decode().partition("\ngpudash: Out of memory on cuda:0")
    assert (crashed.returncode, "Traceback" in torchs, ours.count("\n") < 8) == (1, True, True)
    assert all(words in ours for words in ("What filled it: other 4.88 GiB", "`del kept`", "gpudash inspect"))
    assert (b"gpudash:" in quiet.communicate()[1], quiet.returncode) == (False, 1)
    report = gpudash.last_oom(source=tmp_path / "run.gpudash")
    assert (report.cause, report.requested_bytes, report.line[:11]) == ("capacity", 4000 * MIB, "crash.py:9 ")
    assert (report.holders[0].name, report.bytes_by_use["activations"]) == ("kept", 0)
    assert report.snapshot().summary().allocated_bytes == 5000 * MIB
    inspected = json.loads(
        subprocess.run([*RUN[:-1], "inspect", "run.gpudash", "--json"], check=False, **options).stdout
    )
    assert (inspected["last_oom"], inspected["flaw"]) == (report.to_dict(), None)
