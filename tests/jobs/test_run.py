import contextlib
import signal
import sys

import psutil
import pytest

import gpudash
from gpudash.recording import recording_file
from gpudash.sources.published import attach
from tests.jobs.running import RUN, SCRIPT, Running, finish
from tests.support import MIB, eventually

TELLS_ALL = """
import queue, sys, sitecustomize
assert queue.THEIRS
print(__name__, __file__, sys.argv, sys.path, sitecustomize.THEIRS, "torch" in sys.modules, input())
print("to stderr", file=sys.stderr)
raise SystemExit(7) if len(sys.argv) > 1 else ValueError("boom")
"""
LOADS_DATA = """
import os, sys, torch, gpudash, time

class Numbers(torch.utils.data.Dataset):
    def __len__(self):
        return 2
    def __getitem__(self, index):
        if sys.argv[1] == "spawn":
            torch.empty(1, device="cuda")
        time.sleep(1.5)
        return len(os.listdir(os.environ["GPUDASH_RUNTIME_DIR"]))

if __name__ == "__main__":
    os.environ["LOCAL_RANK"] = "0"
    loader = torch.utils.data.DataLoader(Numbers(), num_workers=2, multiprocessing_context=sys.argv[1])
    print([int(count) for count in loader])
"""
SPAWNS = f"""
import os, runpy, torch

def work(rank):
    os.environ.update(LOCAL_RANK=str(rank), MASTER_ADDR="127.0.0.1", MASTER_PORT="1")
    torch.distributed.init_process_group("gloo", "file://" + os.path.abspath("store"), rank=rank, world_size=2)
    runpy.run_path({str(SCRIPT)!r})

if __name__ == "__main__":
    torch.multiprocessing.spawn(work, nprocs=2)
"""


@pytest.mark.parametrize(
    "words", [["tell.py", "--record", "-h", "a b", "--"], ["-m", "tell", "--help"], ["-u", "tell.py"]]
)
def test_the_script_cannot_tell_the_difference(tmp_path, sockets_folder, words):
    (tmp_path / "tell.py").write_text(TELLS_ALL)
    (tmp_path / "queue.py").write_text("THEIRS = True")
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("THEIRS = True")
    alone = finish(tmp_path, sys.executable, *words, PYTHONPATH=tmp_path / "site")
    assert "typed" in alone[1]
    assert finish(tmp_path, *RUN, *words, PYTHONPATH=tmp_path / "site") == alone
    assert list(sockets_folder.iterdir()) == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_it_as_it_would_end_python(tmp_path, number):
    # A shell makes its background jobs ignore SIGINT, and the tests may be one.
    script = "import signal, time; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    script += "open('up', 'w'); time.sleep(99)"
    with Running(tmp_path, "-c", script) as job:
        eventually((tmp_path / "up").exists)
        assert [found.pid for found in gpudash.jobs()] == [job.pid]
        job.process.send_signal(number)
        assert job.process.wait(20) == -number


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_data_loader_workers_do_not_publish(tmp_path, method):
    (tmp_path / "load.py").write_text(LOADS_DATA)
    assert finish(tmp_path, *RUN, "load.py", method)[:2] == (0, "[1, 1]\n")


def test_torchrun_publishes_and_records_each_rank_and_the_odd_one_is_flagged(tmp_path):
    with Running(tmp_path, "--record", "run.gpudash", "torchrun", "--standalone", "--nproc-per-node=3", SCRIPT) as job:
        ranks = job.training_jobs(3)
        assert [(found.rank, found.gpus) for found in ranks] == [(0, (0,)), (1, (1,)), (2, (0,))]
        assert "job.py" in ranks[0].command
        job.execute("kept.append(torch.empty(1 << 30, device='cuda')); torch.backends.cudnn.benchmark = True", rank=1)
        ranks = eventually(lambda: (found := gpudash.jobs()) and len(found[1].oddities) == 2 and found)
        assert ranks[1].oddities[1] == "has cudnn.benchmark = True"
        assert ranks[1].oddities[0].startswith("reserves")
        assert [found.differing_settings["cudnn.benchmark"] for found in ranks] == [False, True, False]
    assert sorted(path.name for path in tmp_path.glob("run.*")) == [f"run.rank{rank}.gpudash" for rank in range(3)]


def test_processes_from_torch_spawn_are_published_with_their_ranks(tmp_path):
    (tmp_path / "spawns.py").write_text(SPAWNS)
    with Running(tmp_path, "spawns.py") as job:
        assert [found.rank for found in job.training_jobs(2)] == [None, 0, 1]


def test_a_node_that_starts_late_leaves_the_live_recording_of_another(tmp_path):
    (tmp_path / "run.rank7.gpudash").write_text("old")
    record = ["--record", "run.gpudash", "--overwrite", "-c"]
    with Running(tmp_path, *record, "import time; time.sleep(99)", SLURM_NTASKS=2, SLURM_PROCID=0):
        eventually(lambda: (first := tmp_path / "run.rank0.gpudash").exists() and first.stat().st_size)
        assert finish(tmp_path, *RUN, *record, "pass", SLURM_NTASKS=2, SLURM_PROCID=1) == (0, "", "")
    assert sorted(path.name for path in tmp_path.glob("run.*")) == ["run.rank0.gpudash", "run.rank1.gpudash"]


def test_a_crash_is_recorded_with_what_led_to_it(tmp_path):
    with Running(tmp_path, "--record", "run.gpudash", SCRIPT) as job:
        job.training_jobs()
        with contextlib.closing(attach(job.pid)) as watched:  # a change is marked only once the old value was seen
            eventually(lambda: getattr(watched.history.parts().get("setting/cudnn.benchmark"), "value", None) is False)
        job.execute("torch.backends.cudnn.benchmark = True")
        job.order("while True: kept.append(torch.empty(1 << 28, device='cuda'))")
        assert job.process.wait(60) == 1
    history = gpudash.history(source=tmp_path / "run.gpudash")
    assert {mark.kind for mark in history.marks} == {"setting", "oom", "crash"}
    assert "OutOfMemoryError" in next(mark.text for mark in history.marks if mark.kind == "crash")
    assert history.curves["allocated_bytes"].maximum[-1] > 6000 * MIB


def test_under_a_shell_script_an_oom_in_the_first_cuda_call_is_recorded(tmp_path):
    crash = "import torch; torch.empty(1 << 40, device='cuda')"
    script = f'yes | head -1; {sys.executable} -m gpudash run sh -c \'"$0" -c "$1"\' {sys.executable} "{crash}"'
    status, output, error = finish(tmp_path, *RUN, "--record", "run.gpudash", "sh", "-c", script)
    assert (status, output, "Broken pipe" in error) == (1, "y\n", False)
    assert {mark.kind for mark in gpudash.history(source=tmp_path / "run.gpudash").marks} == {"oom", "crash"}


def test_a_script_that_stops_gpudash_is_told_what_that_ends(tmp_path):
    assert "runs unwatched" in finish(tmp_path, *RUN, "-c", "import gpudash; gpudash.stop()")[2]


def test_kill_9_costs_the_recording_at_most_two_seconds(tmp_path):
    with Running(tmp_path, "--record", "run.gpudash", SCRIPT) as job:
        job.training_jobs()
        job.execute("started = time.time()")
        eventually(lambda: job.evaluate("time.time() - started") > 3)  # longer than may be lost
        job.order("Path('when').write_text(str(time.time())); os.kill(os.getpid(), 9)")
        job.process.wait(60)
    history = gpudash.history(source=tmp_path / "run.gpudash")
    assert float((tmp_path / "when").read_text()) - history.curves["allocated_bytes"].times[-1] < 2
    assert "killed" in history.note


def test_a_full_disk_stops_the_recording_visibly_and_not_the_job(tmp_path):
    path = tmp_path / "run.gpudash"
    with Running(tmp_path, "--record", path, SCRIPT) as job:
        job.training_jobs()
        job.process.rlimit(psutil.RLIMIT_FSIZE, (path.stat().st_size + 50,) * 2)
        eventually(lambda: "Recording to" in job.log.read_text())
        assert job.log.read_text().count("\n") == 1
        assert job.evaluate("step") > 0
    assert recording_file.read(path).flaw


def test_nothing_runs_and_nothing_is_lost_if_the_recording_cannot_be_made(tmp_path):
    for name in ("run.rank1.gpudash", "run.notes.gpudash"):
        (tmp_path / name).write_text("precious")
    for arguments, cause in [
        (
            ["--record", "run.gpudash", "-c", "print(1)"],
            "run.rank1.gpudash exists. Choose another name, or pass --overwrite",
        ),
        (["--record", "nowhere/run", "-c", "print(1)"], "No such file"),
        (["--record", "run.gpudash", "--overwrite", "missing.py"], "Cannot run missing.py"),
        (["--recrod", "x", "-c", "print(1)"], "--recrod"),
        (["no-such-program"], "neither a file nor a program"),
    ]:
        status, output, error = finish(tmp_path, *RUN, *arguments)
        assert (status > 0, output, error.count("\n"), cause in error) == (True, "", 1, True), error
    assert (tmp_path / "run.rank1.gpudash").read_text() == "precious"
    assert finish(tmp_path, *RUN, "--record", "run.gpudash", "--overwrite", "-c", "print(1)") == (0, "1\n", "")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["run.gpudash", "run.notes.gpudash"]
