import csv
import json
import sys

import gpudash
from tests.jobs.running import RUN, Running, finish
from tests.support import eventually

# Rank 1 has the slow loader, and DDP makes rank 0 wait for it inside the backward pass.
RANKS = """\
import os, time, torch, gpudash.sampling.sampler
from pathlib import Path
gpudash.sampling.sampler.SLOT_SECONDS = 0.02
torch.distributed.init_process_group("gloo")
rank = torch.distributed.get_rank()
torch.ones(1, device="cuda")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

def get_batch():
    time.sleep(0.15 * rank)
    return torch.ones(4)

is_over = torch.zeros(1)
while not is_over:
    model(get_batch()).sum().backward()
    optimizer.step()
    torch.distributed.all_reduce(is_over.fill_(Path("stop").exists()))
torch.distributed.destroy_process_group()
"""


def test_the_straggler_is_named_live_and_at_the_end_and_steps_reach_viewers_and_files(tmp_path):
    (tmp_path / "ranks.py").write_text(RANKS)
    launch = ["--summary", "--record", "run.gpudash", "torchrun", "--standalone", "--nproc-per-node=2", "ranks.py"]
    with Running(tmp_path, *launch) as job:
        slow = eventually(
            lambda: next((each for each in gpudash.jobs() if "straggler" in str(each.oddities)), None), seconds=120
        )
        assert (slow.rank, slow.step_seconds > 0.15) == (1, True)
        assert "in the data phase" in slow.oddities[0]
        live = gpudash.steps(source=slow.pid)
        assert "ranks.py:16 waited for the next batch" in gpudash.time_breakdown(source=slow.pid).verdict
        (tmp_path / "stop").touch()
        assert job.process.wait(60) == 0
    printed = job.log.read_text()
    assert printed.count("gpudash: rank 1 is the straggler") == 1
    assert gpudash.time_breakdown(source=tmp_path / "run.rank0.gpudash").limit == "communication"
    assert gpudash.load_ranks(tmp_path / "run.gpudash").findings[-1].startswith("Rank 1 is the straggler")

    recording = tmp_path / "run.rank1.gpudash"
    recorded, verdict = gpudash.steps(source=recording), gpudash.time_breakdown(source=recording).verdict
    assert recorded[: len(live)] == live
    command = [sys.executable, "-m", "gpudash"]
    assert verdict in printed
    assert verdict in finish(tmp_path, *command, "inspect", recording)[1]
    assert (
        json.loads(finish(tmp_path, *command, "inspect", "--json", recording)[1])["time_breakdown"]["limit"] == "input"
    )
    finish(tmp_path, *command, "export", recording, "run.csv")
    with (tmp_path / "run.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["series"] == "step/duration_seconds"]
    assert [(int(row["text"]), float(row["mean"])) for row in rows] == [(s.index, s.duration_seconds) for s in recorded]


def test_a_script_without_steps_is_told_how_to_get_them(tmp_path):
    status, output, error = finish(tmp_path, *RUN, "--summary", "-c", "raise SystemExit(3)")
    assert (status, output) == (3, "")
    assert error.startswith("gpudash: No step has been timed")
