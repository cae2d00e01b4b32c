"""How a job ended is recorded truly, and the job stays on a page's list until it is dismissed."""

import contextlib
import signal

import psutil
import pytest

import gpudash
from gpudash.api.connecting import open_recording
from gpudash.api.snapshot import from_packed
from gpudash.files.stores import FolderStore
from gpudash.remote import job_list
from gpudash.remote.job_picker import JobPicker
from gpudash.sources.static import StaticSource
from gpudash.widgets.snapshot_viewer import SnapshotViewer
from tests.browser.servers import start_serve
from tests.jobs.running import RUN, SCRIPT, Running, finish
from tests.support import eventually, on_simulator, send

HANDLED = "try: 1 / 0\nexcept Exception as error: sys.last_value = error"
WAITS = "import os, sys, time\nwhile not os.path.exists(sys.argv[1]): time.sleep(0.05)\nsys.exit(int(sys.argv[2]))"


@pytest.mark.parametrize(
    ("code", "status", "marks"),
    [
        ("sys.exit('loss is NaN')", 1, ["exit status 1: loss is NaN"]),
        ("sys.exit(ValueError('loss is NaN'))", 1, ["exit status 1: ValueError: loss is NaN"]),
        ("exit(3)", 3, ["exit status 3"]),
        ("try: sys.exit(3)\nexcept SystemExit: sys.exit(0)", 0, []),
        ("import pickle\nclass App: quit = pickle.loads(pickle.dumps(sys.exit))\nApp().quit()", 0, []),
        ("try: sys.exit(3)\nexcept SystemExit: pass", 0, []),
        (HANDLED, 0, []),
    ],
    ids=range(7),
)
def test_a_recording_has_the_status_that_ended_its_script(tmp_path, code, status, marks):
    assert finish(tmp_path, *RUN, "--record", "run.gpudash", "-c", f"import sys\n{code}")[0] == status
    assert [mark.text for mark in open_recording(tmp_path / "run.gpudash").update_since(None).marks] == marks


def page(store):
    return contextlib.closing(JobPicker(home=StaticSource("home"), store=FolderStore(store)))


def listed(picker):
    return {job.pid: job.ended and (job.ending or "well") for job in picker.update_since(None).parts["jobs"]["items"]}


def test_ended_jobs_stay_across_reloads_within_a_bound_and_a_failed_one_is_the_last_to_go(tmp_path, monkeypatch):
    monkeypatch.setattr(job_list, "MOST_ENDED", 1)
    (store := tmp_path / "store").mkdir()
    with Running(tmp_path, "-c", WAITS, "first", 3) as failing, Running(tmp_path, "-c", WAITS, "second", 0) as well:
        only_failed = {failing.pid: "The process ended with exit status 3"}
        with page(store) as picker:
            eventually(lambda: listed(picker) == {failing.pid: False, well.pid: False})
            with pytest.raises(gpudash.UnknownJobError, match="not among the jobs that have ended"):
                send(picker, {"do": "dismiss", "pid": well.pid})
            (tmp_path / "first").touch()
            eventually(lambda: listed(picker) == only_failed | {well.pid: False})
            (tmp_path / "second").touch()
            eventually(lambda: listed(picker) == only_failed)
    with page(store) as picker, page(store) as other:
        assert listed(picker) == listed(other) == only_failed
        send(picker, {"do": "open", "pid": failing.pid})
        assert picker.update_since(None).parts["origin"].state == "ended"
        send(picker, {"do": "dismiss", "pid": failing.pid})
        assert (listed(picker), list(store.iterdir())) == ({}, [])
        eventually(lambda: not listed(other))


def test_a_command_for_a_job_that_is_no_longer_shown_is_refused(tmp_path):
    with Running(tmp_path, "-c", WAITS, "never", 0) as job, page(tmp_path) as picker:
        eventually(lambda: listed(picker))
        command = {"do": "sample_streams", "on": False, "source_id": picker.update_since(None).source_id}
        send(picker, {"do": "open", "pid": job.pid})
        with pytest.raises(gpudash.UnavailableError, match="no longer shown"):
            send(picker, command)
        send(picker, command | {"source_id": picker.update_since(None).source_id})
        eventually(lambda: picker.update_since(None).parts["stream_sampling"] is False)


def test_a_hangup_leaves_no_folder_of_the_servers(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    with start_serve(tmp_path, on_simulator(TMPDIR=scratch)) as server:
        assert list(scratch.iterdir())
        server.process.send_signal(signal.SIGHUP)
        eventually(lambda: server.process.status() == psutil.STATUS_ZOMBIE)
    assert not list(scratch.iterdir())


def test_a_job_with_snapshots_is_listed_after_a_reload_although_it_is_stopped_or_has_ended(tmp_path):
    (store := tmp_path / "store").mkdir()
    with Running(tmp_path, SCRIPT) as job, page(store) as picker:
        job.training_jobs()
        viewer = SnapshotViewer(picker, store=FolderStore(store))
        eventually(lambda: listed(picker))
        send(viewer, {"do": "open", "pid": job.pid})
        send(viewer, {"do": "snapshot", "source_id": viewer.update_since(None).source_id})
        eventually(lambda: listed(picker) and len(FolderStore(store)) == 2)
        job.process.suspend()
        with page(store) as reloaded:
            assert listed(reloaded) == {job.pid: False}
            send(reloaded, {"do": "open", "pid": job.pid})
            assert reloaded.update_since(None).parts["is_silent"]
            job.process.resume()
            eventually(lambda: "set" in reloaded.update_since(None).parts["origin"].commands)
    with page(store) as picker:
        assert listed(picker) == {job.pid: "well"}
        send(picker, {"do": "open", "pid": job.pid})
        parts = SnapshotViewer(picker, store=FolderStore(store)).update_since(None).parts
        assert (len(parts["snapshots"]["items"]), "no page was open" in parts["source_notice"].text) == (1, True)


def test_snapshots_follow_a_job_through_exec_and_go_when_it_is_dismissed(tmp_path):
    code = "import os, sys, time\nwhile not os.path.exists('go'): time.sleep(0.05)\nos.environ['LOCAL_RANK'] = '0'\n"
    code += f"os.execv(sys.executable, [sys.executable, '-c', {WAITS!r}, 'end', '0'])"
    store = FolderStore(tmp_path / "store")
    (tmp_path / "store").mkdir()
    with Running(tmp_path, "-c", code) as job, page(tmp_path / "store") as picker:
        eventually(lambda: listed(picker))
        send(picker, {"do": "open", "pid": job.pid})
        store[f"{(first := picker.update_since(None).source_id)}_snapshot_1"] = b"kept"
        (tmp_path / "go").touch()
        eventually(lambda: picker.update_since(None).source_id != first)
        assert [key for key in store if "snapshot" in key] == [f"{picker.update_since(None).source_id}_snapshot_1"]
        (tmp_path / "end").touch()
        eventually(lambda: listed(picker) == {job.pid: "well"})
        send(picker, {"do": "dismiss", "pid": job.pid})
        assert list(store) == []


def test_a_job_that_dies_of_an_oom_behind_a_hidden_page_leaves_its_report_and_its_snapshot(tmp_path):
    (store := tmp_path / "store").mkdir()
    with page(store) as picker, Running(tmp_path, SCRIPT) as job:
        job.training_jobs()
        send(picker, {"do": "list_jobs"})
        job.order("torch.empty(1 << 40, device='cuda')")
        eventually(lambda: send(picker, {"do": "list_jobs"}) or len(FolderStore(store)))
    with page(store) as picker:
        assert "OutOfMemoryError" in listed(picker)[job.pid]
        send(picker, {"do": "open", "pid": job.pid})
        parts = picker.update_since(None).parts
        assert parts["origin"].commands == ("oom_snapshot",)
        snapshot = from_packed(send(picker, {"do": "oom_snapshot", "time": parts["oom"].time}), "OOM")
        assert snapshot.summary().ooms == 1
