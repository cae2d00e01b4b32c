import gzip
import json
import os
import subprocess
import sys

import pytest

from gpudash.backend.torch.profiler import Profiler
from gpudash.model import clock
from gpudash.selftest import checks, runner
from gpudash.selftest.checks import CHECKS, Target, run_check
from tests.clock import advance
from tests.traces import crowded, written

BROKEN = {
    "contexts": ("CUDASIM_BREAK", "context", "made a context"),
    "graph capture": ("CUDASIM_BREAK", "relaxed", "ruined a capture"),
    "stream queries": ("CUDASIM_BREAK", "query", "did not tell a busy stream"),
    "NVML against torch": ("CUDASIM_BREAK", "nvml", "NVML has 0.0 MiB in use"),
    "OOM causes": ("CUDASIM_BREAK", "free", "memory_fraction was put down to capacity"),
    "kernel capture": ("CUDASIM_BREAK", "", "the capture has 0"),
    "sample cost": ("CUDASIM_QUERY_US", "3000", "Too slow for the sampler's rates: stream query"),
}


@pytest.mark.simulator
@pytest.mark.parametrize("name", CHECKS)
def test_a_check_fails_when_its_assumption_is_broken(name, monkeypatch):
    variable, value, words = BROKEN[name]
    os.environ[variable] = value
    monkeypatch.setattr(clock, "sleep", advance)
    monkeypatch.setattr(checks, "is_simulated", lambda _: False)
    outcome = run_check(name, Target(0))
    assert (outcome.result, words in outcome.detail) == ("failed", True), outcome.detail


@pytest.mark.simulator
def test_a_capture_that_has_its_kernels_passes(monkeypatch, tmp_path):
    trace = gzip.compress(written(tmp_path / "trace.json", crowded(3)).read_bytes())
    monkeypatch.setattr(Profiler, "_export", lambda _: trace)
    assert run_check("kernel capture", Target(0)).result == "passed"


@pytest.mark.simulator(CUDASIM_UNOWNED_MIB=100)
def test_a_gpu_is_filled_only_on_request():
    import torch

    assert run_check("OOM causes", Target(1)).result == "passed"
    assert torch.cuda.max_memory_reserved(1) < 200 << 20
    assert "a GPU filled with 7." in run_check("OOM causes", Target(1, may_fill=True)).detail


@pytest.mark.simulator
def test_the_command_passes_with_no_widget_package_and_says_what_it_could_not_check(tmp_path):
    for name in ("anywidget", "ipywidgets", "IPython", "plotly", "voila"):
        (tmp_path / f"{name}.py").write_text("raise ImportError")
    command = [sys.executable, "-m", "gpudash", "selftest", "--json", "--device", "1"]
    report = json.loads(subprocess.check_output(command, cwd=tmp_path))
    results = {each["check"]: each["result"] for each in report["checks"]}
    assert results == dict.fromkeys(CHECKS, "passed") | {"kernel capture": "not checked"}
    assert "simulated" in report["note"]


@pytest.mark.simulator
def test_a_child_that_dies_is_a_failed_row_and_a_non_zero_status(monkeypatch, capsys):
    from gpudash.cli.main import main

    monkeypatch.setattr(runner, "CHECKS", ["contexts"])
    monkeypatch.setattr(sys, "executable", "/bin/false")
    for arguments, words in (([], "failed    Its process ended with status 1"), (["--device", "9"], "no cuda:9")):
        monkeypatch.setattr(sys, "argv", ["gpudash", "selftest", *arguments])
        with pytest.raises(SystemExit, match="1"):
            main()
        assert words in "".join(capsys.readouterr())
