import json
import os
import subprocess
import sys

import pynvml
import pytest

import gpudash
from gpudash.backend.drivers.nvidia import gpu_list
from tests.clock import advance
from tests.cuda.helpers import block, calls_to, cuda_has_started, let_every_job_run, part
from tests.support import MIB, eventually, installed, last_sampled


def allocator_rows(device=0):
    curve = gpudash.history(device).curves.get("allocated_bytes")
    return len(curve.times) if curve else 0


def test_figures_agree_with_cuda_and_with_plain_nvml():
    import torch

    kept = block(1000)
    reading = gpudash.telemetry()
    free, total = torch.cuda.mem_get_info()
    assert reading.used_bytes == pytest.approx(total - free, abs=64 * MIB)
    handle = pynvml.nvmlDeviceGetHandleByUUID(gpudash.devices()[0].uuid)
    assert reading.power_limit_watts == pynvml.nvmlDeviceGetEnforcedPowerLimit(handle) / 1000
    assert 0 < reading.power_watts <= reading.power_limit_watts
    assert reading.used_bytes > kept.numel()
    assert not reading.missing


@pytest.mark.simulator(CUDASIM_OTHERS_MIB=700)
def test_processes_are_named_and_this_one_is_known():
    block(1000)
    ours, other = gpudash.telemetry().processes
    assert (ours.pid, ours.is_self, ours.name, ours.used_bytes) == (os.getpid(), True, "python -m pytest", 1400 * MIB)
    assert (other.pid, other.is_self, other.used_bytes) == (1, False, 700 * MIB)


@pytest.mark.simulator(CUDASIM_NVML="throttled")
def test_throttle_reasons_are_words():
    assert "power cap" in gpudash.telemetry().throttle_reasons


@pytest.mark.simulator(CUDASIM_NVML="mismatch")
def test_a_driver_mismatch_is_explained_and_the_allocator_still_shows():
    """gpustat#147"""
    gpudash.start()
    kept = block(50)
    advance(1)
    assert gpudash.history().curves["allocated_bytes"].maximum[-1] == kept.numel()
    assert "a reboot usually mends it" in eventually(lambda: part("notices"))[0].text
    assert "mismatch" in gpudash.telemetry().missing["used_bytes"]


@pytest.mark.simulator(CUDASIM_NVML="badname")
def test_a_name_that_is_not_utf8_costs_only_the_name():
    """gpustat#170"""
    device = gpudash.devices()[0]
    assert (device.name, list(device.missing)) == (None, ["name"])
    assert not gpudash.telemetry().missing


@pytest.mark.simulator(CUDASIM_NVML="unsupported", CUDASIM_NVML_DEVICE=0)
def test_what_nvml_cannot_report_is_absent_and_never_zero():
    """nvtop#449, WSL#7162"""
    block(10)
    reading = gpudash.telemetry(0)
    assert reading.used_bytes is None
    assert "not supported" in reading.missing["used_bytes"]
    assert reading.processes[0].used_bytes is None
    assert "WSL" in reading.processes[0].missing["used_bytes"]
    assert not gpudash.telemetry(1).missing


@pytest.mark.simulator(CUDASIM_NVML="hostpid")
def test_with_host_pids_a_lone_process_must_be_this_one():
    """nvtop#149"""
    block(10)
    [process] = gpudash.telemetry().processes
    assert process.pid != os.getpid()
    assert (process.is_self, process.name) == (True, "python -m pytest")


@pytest.mark.simulator(CUDASIM_NVML="hostpid", CUDASIM_OTHERS_MIB=700)
def test_with_host_pids_several_processes_cannot_be_told_apart():
    block(10)
    processes = gpudash.telemetry().processes
    assert [(process.name, process.is_self) for process in processes] == [(None, None)] * 2
    assert "host's pids" in processes[0].missing["is_self"]


@pytest.mark.simulator(CUDASIM_NVML_DEVICE=1)
def test_a_lost_gpu_stays_listed_and_hides_no_other():
    gpudash.start()
    let_every_job_run()
    os.environ["CUDASIM_NVML"] = "lost"
    eventually(lambda: "lost" in gpudash.telemetry(1).missing.get("power_watts", ""))
    listed = gpudash.devices()
    gpu_list._scanner._scan()
    assert gpudash.devices() == listed
    assert not gpudash.telemetry(0).missing


@pytest.mark.simulator(CUDASIM_NVML_DEVICE=1)
def test_one_hung_gpu_stalls_no_other():
    gpudash.start()
    let_every_job_run()
    os.environ["CUDASIM_NVML"] = "hung"
    eventually(lambda: gpudash.telemetry(1).missing.get("power_watts") == "NVML is not answering")
    assert not gpudash.telemetry(0).missing
    powers = [[watts for watts in gpudash.history(index).curves["power_watts"].mean if watts] for index in (0, 1)]
    assert len(powers[1]) <= len(powers[0]) - 3  # no old reading is charted as a new one


@pytest.mark.simulator(CUDASIM_NVML="hung", CUDASIM_NVML_DEVICE=1)
def test_a_gpu_that_is_hung_from_the_start_hides_no_other():
    assert not gpudash.telemetry(0).missing
    assert gpudash.telemetry(1).missing["used_bytes"] == "NVML is not answering"


@pytest.mark.simulator
def test_hung_nvml_stalls_neither_the_allocator_graph_nor_the_caller():
    kept = block(20)
    os.environ["CUDASIM_NVML"] = "hung"
    gpudash.start()
    eventually(lambda: allocator_rows() >= 20)
    assert gpudash.memory().allocated_bytes == kept.numel()
    assert gpudash.telemetry().used_bytes is None
    os.environ["CUDASIM_NVML"] = ""
    eventually(lambda: gpudash.telemetry().used_bytes)


@pytest.mark.simulator(CUDASIM_NVML="unsupported")
def test_where_nvml_has_no_total_cuda_gives_the_capacity_once_it_has_started():
    gpudash.start()
    assert (gpudash.telemetry().total_bytes, cuda_has_started()) == (None, False)
    block(1)
    assert (gpudash.telemetry().total_bytes, gpudash.telemetry().used_bytes) == (8192 * MIB, None)
    advance(3)
    assert last_sampled(gpudash.history().curves["total_bytes"]) == 8192 * MIB


@pytest.mark.simulator(CUDASIM_DEVICES=1)
@pytest.mark.parametrize(("local_rank", "times_asked"), [("0", 1), ("1", 0)])
def test_the_slow_list_of_graphics_processes_is_asked_for_seldom_and_by_one_rank(local_rank, times_asked):
    os.environ["LOCAL_RANK"] = local_rank
    block(1)
    gpudash.start()
    advance(20)
    assert calls_to("nvmlDeviceGetGraphicsRunningProcesses_v3") == times_asked
    assert calls_to("nvmlDeviceGetComputeRunningProcesses_v3") > 5
    gpudash.telemetry()
    assert calls_to("nvmlDeviceGetGraphicsRunningProcesses_v3") == times_asked + 1


@pytest.mark.simulator
def test_the_temperature_comes_from_the_newer_call_where_there_is_one(monkeypatch):
    assert (gpudash.telemetry().temperature_celsius, calls_to("nvmlDeviceGetTemperature")) == (30, 0)
    monkeypatch.delattr(pynvml, "nvmlDeviceGetTemperatureV")
    assert (gpudash.telemetry().temperature_celsius, calls_to("nvmlDeviceGetTemperature")) == (30, 1)


@pytest.mark.simulator
@pytest.mark.parametrize("requirement", ["nvidia-ml-py==11.450.51", "nvidia-ml-py==11.525.150", "pynvml==11.4.1"])
def test_an_old_pynvml_costs_only_the_fields_that_it_lacks(requirement):
    command = [sys.executable, "-m", "gpudash", "status", "--json", "--brief"]
    report = json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": installed(requirement)}))
    device = report["devices"][0]
    assert (device["name"], device["telemetry"]["total_bytes"]) == ("Simulated GPU", 8192 * MIB)
    assert device["telemetry"]["missing"] == {}


@pytest.mark.simulator
def test_a_call_that_pynvml_lacks_costs_its_own_field(monkeypatch):
    monkeypatch.delattr(pynvml, "nvmlDeviceGetPowerUsage")
    assert gpudash.telemetry().missing == {
        "power_watts": "the installed pynvml has no nvmlDeviceGetPowerUsage; a newer nvidia-ml-py has"
    }
