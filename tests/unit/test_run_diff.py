"""Two runs, compared."""

import json
import random
import subprocess
import sys

import pytest

import gpudash
from tests import traces
from tests.recordings import recorded
from tests.snapshots import opened, program, saved, segment
from tests.support import MIB

SITES = [(10, 40, True), (12, 20, False), (13, 20, True), (30, 8, True), (31, 8, True), (32, 8, True)]


def of_recordings(folder, before=None, **after):
    return gpudash.diff_runs(recorded(folder / "a", **before or {}), recorded(folder / "b", **{"seed": 1} | after))


def by_name(changes):
    return {each.name: each for each in changes}


def test_a_slower_loader_and_more_memory_are_found_with_what_differs(tmp_path):
    diff = of_recordings(tmp_path, data_seconds=0.08, peak_mib=1040, steady_mib=500, benchmark=True, torch="2.9")
    figures, phases = by_name(diff.figures), by_name(diff.phases)
    assert (figures["peak allocated"].after, figures["steady allocated"].change_share) == (1040 * MIB, 0.25)
    assert figures["step time"].change_share == pytest.approx(0.5, abs=figures["step time"].margin_share)
    assert (phases["data"].outcome, phases["forward"].outcome) == ("higher", "no measurable change")
    assert [(each.name, each.after) for each in (*diff.settings, *diff.versions)] == [
        ("cudnn.benchmark", True),
        ("torch", "2.9"),
    ]
    assert [text.split(" is ")[0] for text in diff.regressions(0.05)] == ["Steady allocated", "Step time"]
    assert (len(diff.regressions(0.03)), diff.regressions(0.6)) == (3, [])
    assert gpudash.diff_runs(tmp_path / "b", tmp_path / "a").regressions(0) == []


@pytest.mark.parametrize("batches", [5, 30])
def test_pauses_that_keep_coming_fail_the_check_if_they_are_new(tmp_path, batches):
    paused = {"pause_seconds": 2, "batches": batches}
    [reason] = of_recordings(tmp_path, **paused).regressions()
    assert reason.startswith("Step time with pauses is")
    assert of_recordings(tmp_path, paused, **paused).regressions() == []


def test_noise_alone_seldom_fails_a_check_and_a_real_tenth_does(tmp_path):
    def failures(data_seconds):
        pairs = (({"seed": seed, "noise": 0.15}, {"seed": -1 - seed, "noise": 0.15}) for seed in range(30))
        diffs = (of_recordings(tmp_path, before, data_seconds=data_seconds, **after) for before, after in pairs)
        return sum(bool(each.regressions(0)) for each in diffs)

    assert (failures(0.02), failures(0.032)) == (0, 30)


@pytest.mark.parametrize(
    ("after", "words"),
    [
        ({"peak_mib": 10, "marks": [("oom", 3)]}, "ran out of memory"),
        ({"peak_mib": 10, "marks": [("crash", 3)]}, "ended with"),
        ({"sampled_mib": 500}, "only sampled"),
        ({"is_killed": True}, "was killed"),
        ({"batches": 0}, "step time cannot be checked: that run has no steps"),
        ({"batches": 1, "data_seconds": 0.2}, "it takes 16 steps"),
    ],
)
def test_a_run_that_failed_or_cannot_be_judged_does_not_pass(tmp_path, after, words):
    [reason] = of_recordings(tmp_path, **after).regressions()
    assert words in reason


def test_many_ranks_are_compared_rank_by_rank(tmp_path):
    for name, steady_mib in {"old": 400, "new": 800}.items():
        recorded(tmp_path / f"{name}.rank0.gpudash", peak_mib=2000)
        recorded(tmp_path / f"{name}.rank1.gpudash", steady_mib=steady_mib)
    paths = tmp_path / "old.gpudash", tmp_path / "new.gpudash"
    diff = gpudash.diff_runs(*paths)
    assert diff.regressions() == ["Steady allocated is 100.0% higher: it went from 400.0 MiB to 800.0 MiB."]
    assert diff.after.endswith("new.rank1.gpudash")
    (tmp_path / "new.rank1.gpudash").write_bytes(b"")
    with pytest.raises(gpudash.FileFormatError, match=r"new\.rank1"):
        gpudash.diff_runs(*paths)
    (tmp_path / "new.rank1.gpudash").unlink()
    assert gpudash.diff_runs(*paths).regressions() == ["The second run has no file of rank 1."]


@pytest.mark.parametrize("has_history", [False, True])
@pytest.mark.parametrize(("early", "late"), [({20: 40}, {80: 40}), ({20: 450, 21: 20}, {60: 500, 61: 300})])
def test_two_stages_of_an_unedited_program_are_not_taken_for_an_edit(has_history, early, late):
    def dump(sizes):
        raw = program([(5, 10, True), *((line, mib, True) for line, mib in sizes.items())])
        return opened(raw if has_history else {"segments": raw["segments"]})

    changes = {each.line: each.change_bytes // MIB for each in dump(late).diff(dump(early))}
    assert changes == late | {line: -mib for line, mib in early.items()}


def test_a_peak_that_rose_tenfold_shows_although_the_ends_are_alike():
    before, after = (
        opened(program(SITES)),
        opened(program([(n, 1000 if n == 12 else mib, kept) for n, mib, kept in SITES])),
    )
    diff = gpudash.diff_runs(before, after)
    assert [(each.line, each.change_bytes) for each in diff.call_sites_at_peak] == [(12, 980 * MIB)]
    assert diff.call_sites_at_peak == after.diff(before, at="peak")
    assert (diff.call_sites_at_end, len(diff.regressions())) == ([], 1)
    assert "The peak went from 104.0 MiB to 1.06 GiB" in after.diff(before).note


@pytest.mark.parametrize("seed", range(30))
def test_comments_and_another_folder_change_nothing_but_a_real_change_shows(seed):
    luck = random.Random(seed)
    comments = [luck.randrange(40) for _ in range(luck.randint(1, 2))]
    grown = luck.choice([None, 10, 13, 30, 31, 32])

    def moved(line):
        return line + sum(each < line for each in comments)

    sites = [(moved(line), mib + 100 * (line == grown), kept) for line, mib, kept in SITES]
    after = opened(program(sites, file=luck.choice(["/home/user/train.py", "/ci/42/train.py"]), main_line=moved(90)))
    rows = after.diff(opened(program(SITES)), at="peak")
    assert [(each.line, each.change_bytes) for each in rows] == ([(moved(grown), 100 * MIB)] if grown else [])


def test_a_new_line_that_takes_an_old_ones_number_is_told_from_it():
    after = [(10, 7, True), *((line + 1, mib, kept) for line, mib, kept in SITES)]
    rows = opened(program(after, main_line=91)).diff(opened(program(SITES)))
    assert [(each.line, each.before_bytes, each.after_bytes) for each in rows] == [(10, 0, 7 * MIB)]


def test_without_a_history_the_ends_are_compared_and_a_lost_peak_fails():
    bare = opened({"segments": [segment(0, 84)]})
    assert gpudash.diff_runs(bare, opened(program(SITES))).regressions() == []
    assert "peak requested cannot be checked" in gpudash.diff_runs(opened(program(SITES)), bare).regressions()[0]
    with pytest.raises(gpudash.UnavailableError, match="Only the end"):
        bare.diff(bare, at="peak")


def test_traces_are_compared_by_kernel_for_one_steady_step(tmp_path):
    before = traces.written(tmp_path / "a.json", traces.steps_of(6, first_gemm=5000))
    diff = gpudash.diff_runs(before, traces.written(tmp_path / "b.json", traces.steps_of(3, gemm=500)))
    assert [(each.name, each.change_seconds, each.after_runs) for each in diff.kernels] == [
        ("ampere_sgemm_128x64_nn", pytest.approx(200e-6), 1)
    ]
    assert diff.regressions()[0] == "Elapsed time is 50.0% higher: it went from 400 µs to 600 µs."
    with pytest.raises(gpudash.InvalidArgumentError, match=r"a\.json is a trace and .* is a snapshot"):
        gpudash.diff_runs(before, saved(tmp_path / "c", program(SITES)))


def test_the_command_as_a_check(tmp_path):
    def diff(*arguments):
        command = [sys.executable, "-m", "gpudash", "diff", "a", "b", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    of_recordings(tmp_path, peak_mib=1100, marks=[], torch="<script>")
    failed = diff("--fail-above", "5%", "--json", "--html", "diff.html")
    assert (failed.returncode, failed.stderr.count("\n")) == (3, 1)
    assert json.loads(failed.stdout)["regressions"][0] in failed.stderr
    assert "&lt;script" in (tmp_path / "diff.html").read_text()
    assert diff("--fail-above", "15%").returncode == 0
    for arguments, words in ((["--fail-above", "0.05"], "with its sign"), (["--html=b", "--overwrite"], "the input")):
        assert (done := diff(*arguments)).returncode == 1
        assert words in done.stderr
