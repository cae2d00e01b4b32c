"""What can happen to a process while it is watched."""

import contextlib
import json
import os
import random
import signal
import subprocess
import sys
from concurrent import futures

import pytest

import gpudash
from gpudash.commands.handlers import HANDLED
from gpudash.model.threads import Thread
from gpudash.recording import recording_file
from gpudash.sampling import lifecycle
from gpudash.sampling.module_memory import of_next_step
from gpudash.sources.local import LocalSource
from tests.cuda.helpers import block, let_every_job_run, live_threads, part, succeeds_in_a_fork
from tests.mutation import mutated
from tests.support import MIB, eventually, send

STATEFUL = ("gpudash.sampling", "gpudash.histories", "gpudash.recording", "gpudash.sources", "gpudash.commands")

SYMPTOMS = {
    "lost": lambda reading: "lost" in reading["missing"].get("power_watts", ""),
    "unsupported": lambda reading: "not supported" in reading["missing"].get("used_bytes", ""),
    "hung": lambda reading: reading["missing"].get("power_watts") == "NVML is not answering",
    "throttled": lambda reading: "power cap" in reading["throttle_reasons"],
    "hostpid": lambda reading: reading["processes"][0]["pid"] != os.getpid(),
}
WATCHED_SCRIPT = """
import os, signal, sys, time, gpudash, torch
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts with it ignored
gpudash.record(sys.argv[1]), gpudash.publish()
kept = torch.ones(8, device="cuda")
while "power_watts" not in gpudash.history().curves:
    time.sleep(0.05)
os.environ["CUDASIM_NVML"] = sys.argv[2]
time.sleep(1.2)
print(flush=True)
while sys.argv[3] == "loop":
    kept * 2
"""


def shown():
    reading = part(f"telemetry/{gpudash.devices()[0].key}")
    return reading and reading.to_dict()


def is_healthy():
    reading = shown()
    has_figures = reading and not reading["missing"] and reading["processes"]
    return has_figures and not any(symptom(reading) for symptom in SYMPTOMS.values())


@pytest.mark.simulator
def test_every_nvml_fault_can_start_and_end_in_mid_run(capfd):
    gpudash.start()
    kept = [block(10)]
    eventually(is_healthy)
    listed = gpudash.devices()
    for fault in (*SYMPTOMS, "slow", "mismatch", "badname"):
        os.environ["CUDASIM_NVML"] = fault
        if symptom := SYMPTOMS.get(fault):
            eventually(lambda symptom=symptom: symptom(shown()))
        else:
            let_every_job_run()
        kept.append(block(10))
        eventually(lambda: gpudash.history().curves["allocated_bytes"].maximum[-1] == 10 * MIB * len(kept))
        os.environ["CUDASIM_NVML"] = ""
        eventually(is_healthy)
    assert [each.key for each in gpudash.devices()] == [each.key for each in listed]
    assert 0 not in gpudash.history().curves["used_bytes"].minimum[-20:]
    assert (part("notices"), capfd.readouterr()) == ([], ("", ""))


@pytest.mark.simulator
@pytest.mark.parametrize("fault", ["mismatch", "lost", "unsupported", "hung", "badname"])
def test_a_fault_that_was_there_from_the_start_can_end(fault):
    kept = block(10)  # first, since torch can call NVML too
    os.environ["CUDASIM_NVML"] = fault
    gpudash.start()
    key = eventually(lambda: part("devices"))[0].key
    os.environ["CUDASIM_NVML"] = ""
    eventually(lambda: part("devices")[0].name and is_healthy() and not part("notices"), seconds=45)
    assert part("devices")[0].key == key
    assert gpudash.history().curves["allocated_bytes"].maximum[-1] == kept.numel()


@pytest.mark.simulator
@pytest.mark.parametrize(("fault", "ending"), [("", "exit"), ("hung", "exit"), ("slow", "exit"), ("", "loop")])
def test_an_exit_or_an_interrupt_is_silent_and_closes_the_recording(fault, ending, tmp_path, sockets_folder):
    command = [sys.executable, "-X", "dev", "-c", WATCHED_SCRIPT, tmp_path / "run", fault, ending]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as script:
        script.stdout.readline()
        if ending == "loop":
            script.send_signal(signal.SIGINT)
        printed, complaints = script.communicate(timeout=60)
    if ending == "loop":
        assert complaints.strip().endswith("KeyboardInterrupt")
        assert "gpudash" not in complaints
    else:
        assert (script.returncode, complaints) == (0, "")
    assert (printed, list(sockets_folder.iterdir())) == ("", [])
    assert gpudash.history(source=tmp_path / "run").note is None


def test_an_interrupt_inside_any_call_leaves_gpudash_usable(tmp_path):
    """Each round raises KeyboardInterrupt at another of the calls that gpudash makes."""
    import torch

    block(1)
    threads, begin = live_threads(), torch.cuda.CUDAGraph.capture_begin

    def use():
        gpudash.record(tmp_path / "run", overwrite=True)
        with gpudash.settings.override(cudnn_benchmark=True), gpudash.mark("region"), gpudash.record_allocations():
            gpudash.streams(refresh=True)
        gpudash.history()
        gpudash.stop()

    def calls_until_interrupt(wanted):
        calls = 0

        def count(frame, event, _):
            nonlocal calls
            calls += event == "call" and frame.f_globals["__name__"].startswith(STATEFUL)
            if calls == wanted:
                raise KeyboardInterrupt  # which also ends the profiling

        sys.setprofile(count)
        with contextlib.suppress(KeyboardInterrupt):
            use()
        sys.setprofile(None)
        return calls

    use()
    total = calls_until_interrupt(None)
    assert total > 100
    for wanted in {*range(1, total, total // 60), *range(total - 30, total)}:
        calls_until_interrupt(wanted)
        gpudash.stop()
        eventually(lambda: live_threads() == threads, seconds=10)
        assert torch.cuda.CUDAGraph.capture_begin is begin
    gpudash.start()
    let_every_job_run()


@pytest.mark.parametrize("starting", ["nvml", "nvml-list-0", "sampler", "recorder", "publisher"])
def test_a_stop_just_before_a_thread_starts_is_silent(starting, tmp_path, monkeypatch, capfd):
    """As when a short script exits while NVML is first being read."""
    start, stops = Thread.start, []

    def stop_first(thread):
        if thread.name == f"gpudash-{starting}" and not stops:
            stops.append(pool.submit(gpudash.stop))
            futures.wait(stops, timeout=1)  # it may need a lock that this thread holds
        start(thread)

    threads = live_threads()
    monkeypatch.setattr(Thread, "start", stop_first)
    with futures.ThreadPoolExecutor() as pool:
        with contextlib.suppress(gpudash.SamplerNotRunningError):
            gpudash.record(tmp_path / "run")
            gpudash.publish()
        eventually(lambda: stops)[0].result()
    gpudash.stop()
    eventually(lambda: live_threads() == threads)
    assert recording_file.read(tmp_path / "run").flaw is None
    assert capfd.readouterr() == ("", "")


def test_forks_at_any_moment_leave_both_sides_working(tmp_path):
    gpudash.record(tmp_path / "run")
    gpudash.publish()
    block(1)

    def in_child():
        signal.alarm(30)
        assert lifecycle.current() is None
        with gpudash.mark("in a worker"):
            gpudash.devices()
        gpudash.stop()

    assert all(succeeds_in_a_fork(in_child) for _ in range(100))
    let_every_job_run()
    assert [job.pid for job in gpudash.jobs()] == [os.getpid()]
    gpudash.stop()
    assert gpudash.history(source=tmp_path / "run").note is None


def test_a_malformed_command_is_refused_with_our_own_error(capfd, monkeypatch):
    source, luck = LocalSource(), random.Random(0)
    block(1)
    fields = {"device": 0, "on": True, "max_entries": 1000, "refresh": True, "known": 1, "time": 1.0, "steps": 1}
    fields |= {"key": "cudnn.benchmark_limit", "value": 3, "values": {"matmul.precision": "high"}, "confirmed": False}
    fields |= {"preset": "fastest", "what": "outputs", "timeout_seconds": 1.0}
    monkeypatch.setattr(
        "gpudash.sampling.module_memory.of_next_step", lambda seconds, _: of_next_step(seconds / 1e6, bool)
    )
    refusals = 0
    for name in HANDLED:
        for _ in range(3 if name in ("holders", "system") else 60):
            command = fields
            for _ in range(4):
                command = mutated(command, luck)
            try:
                send(source, json.loads(json.dumps(command)) | {"do": name})
            except gpudash.GpudashError:
                refusals += 1
    assert refusals > 100
    let_every_job_run()
    assert capfd.readouterr() == ("", "")


def test_nvml_is_read_again_after_a_thread_could_not_be_started(monkeypatch, capfd):
    def refuse(*_):
        raise RuntimeError("can't create new thread at interpreter shutdown")

    with monkeypatch.context() as patch:
        patch.setattr("_thread.start_new_thread", refuse)
        assert gpudash.devices() == []
    assert (gpudash.telemetry().total_bytes > 0, capfd.readouterr()) == (True, ("", ""))
