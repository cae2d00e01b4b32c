"""The files of many ranks, side by side."""

import gc
import json

import pytest
from click.testing import CliRunner

import gpudash
from gpudash.analysis.snapshot.contents import Contents
from gpudash.api import rank_files
from gpudash.cli.main import commands
from gpudash.files import rank_names
from gpudash.sources import run_files
from tests import traces
from tests.recordings import START, recorded
from tests.snapshots import MARKUP, program, saved
from tests.support import MIB


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("{}")


def found(folder, name):
    return [str(each.relative_to(folder)) for each in rank_names.find([folder / name]).paths]


@pytest.mark.parametrize(
    ("name", "rank"),
    [
        ("run.rank12.gpudash", 12),
        ("run.rank3.pid77.gpudash", 3),
        ("iteration_10/rank7_memory_snapshot.pickle", 7),
        ("step_000000000020_exit/000005_step_20.pickle", 5),
        ("rank-2.json.gz", 2),
        ("rank_1.1754338790131393427.pt.trace.json", 1),
        ("rank4/trace.json", 4),
        ("lora_rank16_rank3.pickle", 3),
        ("lora-rank8/snapshot.pickle", None),
        ("local_rank1_rank9.pickle", 9),
        ("node3_4711.1754338790131393427.pt.trace.json", None),
    ],
)
def test_the_rank_in_a_name(tmp_path, name, rank):
    assert rank_names.rank_in_name(tmp_path / "out" / name) == rank


def test_what_a_name_stands_for(tmp_path):
    ranks = ["run[1].rank2.gpudash", "run[1].rank10.gpudash"]
    dumps = [f"outputs/snapshots/iteration_{step}/rank0.pickle" for step in ("9", "10", "10_exit")]
    touch(
        tmp_path,
        *ranks,
        "run[1].other.gpudash",
        "outputs/config.json",
        "outputs/adapter_rank8.json",
        "outputs/rank0.log",
        *dumps,
    )
    (tmp_path / "outputs/index.json").write_text('{"metadata": {"total_size": 1, "name": "gpudash"}}')
    assert found(tmp_path, "run[1].gpudash") == found(tmp_path, "*.rank*") == ranks
    assert found(tmp_path, ranks[0]) == ranks[:1]
    assert found(tmp_path, "outputs") == dumps[-1:]
    assert "the last of 3" in rank_names.find([tmp_path / "outputs"]).notes[0]
    assert found(tmp_path, "outputs/*/iteration_*") == dumps


def test_nothing_and_too_much_are_refused(tmp_path, monkeypatch):
    for name, words in (("", "has no recording"), ("*.json", "No file matches"), ("run.gpudash", "No such file")):
        with pytest.raises(gpudash.MissingFileError, match=words):
            gpudash.load_ranks(tmp_path / name)
    touch(tmp_path, "run.rank0.gpudash", "run.rank1.gpudash")
    with pytest.raises(gpudash.FileFormatError, match=r"rank0\.gpudash"):
        gpudash.load_ranks(tmp_path)
    for call in (gpudash.load_snapshot, gpudash.load_trace, lambda path: gpudash.steps(source=path)):
        with pytest.raises(gpudash.InvalidArgumentError, match=r"stands for 2 files.*load_ranks"):
            call(tmp_path / "run.gpudash")
    monkeypatch.setattr(rank_names, "MOST_FILES", 1)
    with pytest.raises(gpudash.InvalidArgumentError, match="the limit"):
        gpudash.load_ranks(tmp_path)


def test_recordings_say_which_failed_first_and_which_peaked(tmp_path):
    faults = {1: {"marks": [("oom", 9)]}, 2: {"marks": [("oom", 7), ("crash", 8)], "peak_mib": 3048}}
    for rank in (0, 1, 2, 5):
        recorded(tmp_path / f"run.rank{rank}.gpudash", rank=rank, benchmark=rank == 5, **faults.get(rank, {}))
    (tmp_path / "run.rank3.gpudash").touch()
    ranks = gpudash.load_ranks(tmp_path / "run.gpudash")
    assert [(each.rank, each.first_oom_time) for each in ranks[:3]] == [(0, None), (1, START + 9), (2, START + 7)]
    assert ranks.findings[0].startswith("Rank 2 ran out of memory first")
    assert "1 other followed, the next 2 s later" in ranks.findings[0]
    assert ranks.findings[1] == "Rank 2 peaked highest, at 2.98 GiB, which is 2.00 GiB more than a usual rank."
    assert [each.oddities for each in ranks[3:]] == [("has cudnn.benchmark = True",), ("cannot be read",)]
    assert "no file of rank 4. Cannot open" in ranks.note
    assert "<b>" in repr(ranks)
    assert "<b>" not in ranks._repr_html_()
    assert rank_files.from_bytes(rank_files.to_bytes(ranks)).to_dict() == ranks.to_dict()
    printed = CliRunner().invoke(commands, ["inspect", "--json", *(each.path for each in ranks)]).output
    assert json.loads(printed) == {"kind": "ranks", **ranks.to_dict()}


def test_two_runs_in_one_folder_are_not_taken_for_one(tmp_path):
    for run, rank in ((1, 0), (1, 1), (2, 0), (2, 1)):
        (tmp_path / f"{run}").mkdir(exist_ok=True)
        recorded(tmp_path / f"{run}/run.rank{rank}.gpudash", benchmark=run == 2, peak_mib=1000 * (run + rank))
    ranks = gpudash.load_ranks(tmp_path)
    assert ranks.findings == [
        "2/run.rank1.gpudash peaked highest, at 2.93 GiB, which is 1000.0 MiB more than a usual file."
    ]
    assert "may be of several runs" in ranks.note
    assert not any(each.oddities for each in ranks)


def test_a_killed_rank_is_named(tmp_path):
    for rank in range(3):
        recorded(tmp_path / f"run.rank{rank}.gpudash", rank=rank, batches=10 if rank == 2 else 30, is_killed=rank == 2)
    ranks = gpudash.load_ranks(tmp_path)
    assert [each.oddities for each in ranks] == [(), (), ("was killed, or is still running",)]
    assert ranks.findings[0].startswith("Rank 2's recording stops at")
    assert ranks[0].step_seconds == pytest.approx(0.12, rel=0.02)


def test_healthy_ranks_get_no_blame(tmp_path):
    for rank in range(4):
        recorded(tmp_path / f"run.rank{rank}.gpudash", rank=rank, seed=rank, peak_mib=1000 + rank)
    ranks = gpudash.load_ranks(tmp_path)
    assert not any(each.oddities for each in ranks)
    assert not any("Rank" in text for text in ranks.findings)


def test_snapshots_name_the_lines_and_only_one_is_in_memory_at_a_time(tmp_path, monkeypatch):
    usual, alive, read = [(10, 40, True), (12, 20, False)], [], run_files.read
    for rank, sites in enumerate([usual, [*usual, (14, 100, False)], usual]):
        raw = program(sites, file=f"/a/{MARKUP[:5]}.py", oom_second=(None, 50, 60)[rank])
        saved(tmp_path / f"rank{rank}_memory_snapshot.pickle", raw)

    def counting(*arguments, **options):
        alive.append(sum(type(each) is Contents for each in gc.get_objects()))
        return read(*arguments, **options)

    monkeypatch.setattr(run_files, "read", counting)
    gc.collect()
    ranks = gpudash.load_ranks(tmp_path)
    assert len(set(alive)) == 1
    assert [text.split(",")[0] for text in ranks.findings] == [
        "Rank 1 ran out of memory first",
        "Rank 1 peaked highest",
    ]
    assert [(each.line, each.change_bytes) for each in ranks.call_sites] == [(14, 100 * MIB)]
    ranks.to_html(tmp_path / "ranks.html")
    assert "&lt;img" in (tmp_path / "ranks.html").read_text()


@pytest.mark.parametrize(("slow_by", "stragglers"), [(300, [0]), (10, [])])
def test_in_traces_the_straggler_is_the_rank_that_waits_least(tmp_path, slow_by, stragglers):
    for rank in range(3):
        extra = 0 if rank else slow_by
        events = traces.steps_of(3, gemm=300 + extra, collective=400 - extra)
        text = json.dumps({"distributedInfo": {"rank": rank}, "traceEvents": events})
        (tmp_path / f"node_{9 - rank}.17.pt.trace.json").write_text(text)
    ranks = gpudash.load_ranks(tmp_path)
    assert [each.rank for each in ranks] == [0, 1, 2]
    assert [each.rank for each in ranks if "straggler" in str(each.oddities)] == stragglers
