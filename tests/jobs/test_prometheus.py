"""A real Prometheus, given the configuration and the queries in the manual, against two simulated ranks."""

import json
import re
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from urllib.parse import urlencode

import pytest

import gpudash
from tests.browser.servers import free_port
from tests.fleets import start_prometheus
from tests.jobs.running import SCRIPT, Running
from tests.support import ROOT, connections, eventually

MANUAL = (ROOT / "docs/prometheus.md").read_text()
GIB = 1 << 30


def get(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
        return response.read()


def two_free_ports():
    port = free_port()
    with socket.socket() as probe:
        return port if probe.connect_ex(("127.0.0.1", port + 1)) else two_free_ports()


def test_prometheus_scrapes_two_ranks(tmp_path):
    port = two_free_ports()
    configuration = re.search(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)[1].replace("15s", "1s")
    shutil.copy(ROOT / "monitoring/alerts.yml", tmp_path)
    for offset in (0, 1):
        configuration = configuration.replace(f"127.0.0.1:{9470 + offset}", f"127.0.0.1:{port + offset}")

    with (
        Running(tmp_path, "--metrics-port", port, "torchrun", "--standalone", "--nproc-per-node=2", SCRIPT) as job,
        start_prometheus(tmp_path, configuration) as server,
    ):

        def query(expression):
            answer = json.loads(get(f"{server.url}/api/v1/query?{urlencode({'query': expression})}"))
            return [(row["metric"], float(row["value"][1])) for row in answer["data"]["result"]]

        ranks = job.training_jobs(2)
        job.execute("import gpudash, types; optimizers.append(types.SimpleNamespace(step=gpudash.end_step))")
        for rank in ranks:
            listening = [link.laddr for link in connections(rank.pid) if link.status == "LISTEN"]
            assert listening == [("127.0.0.1", port + rank.rank)]
            text = get(f"http://127.0.0.1:{port + rank.rank}/metrics")
            subprocess.run(["promtool", "check", "metrics"], input=text, check=True)
            assert all(name in MANUAL for name in re.findall(r"# TYPE gpudash_(\w+)", text.decode()))

        eventually(lambda: len(query("gpudash_allocator_ooms_total")) == 4, seconds=60)
        job.execute("kept.append(torch.empty(1 << 30, device='cuda'))", rank=1)
        job.execute("try: torch.empty(1 << 40, device='cuda')\nexcept torch.OutOfMemoryError: pass", rank=1)
        [(labels, _)] = eventually(lambda: query("gpudash_allocator_ooms_total == 1"))
        uuid = job.evaluate("str(torch.cuda.get_device_properties(1).uuid)", rank=1)
        assert (labels["rank"], labels["gpu_uuid"]) == ("1", f"GPU-{uuid}")
        assert len(query(f"gpudash_allocator_allocated_bytes > {GIB}")) == 1
        # A sample can fall in the moment when the job holds two steps' ballast.
        eventually(lambda: 4 * GIB < query("max(gpudash_allocator_allocated_bytes)")[0][1] < 4.5 * GIB)
        eventually(lambda: len(query('gpudash_stream_busy_ratio{stream="stream 0"} > 0')) == 2)
        documented = [
            line
            for line in re.search(r"```promql\n(.*?)```", MANUAL, re.DOTALL)[1].splitlines()
            if line and line[0] != "#"
        ]
        assert len(documented) >= 5
        for expression in documented:  # a subquery's step follows the scrape interval, which is 1 s here
            eventually(lambda expression=expression: query(expression.replace(":15s]", ":1s]")))

        def fleet_if(*answering):  # on a busy machine a scrape can time out, which makes its rank silent for a moment
            found = gpudash.fleet(server.url)
            return tuple(each.is_answering for each in found) == answering and found[0].step_seconds and found

        first, second = eventually(lambda: fleet_if(True, True))
        for rank, local in zip((first, second), gpudash.jobs(), strict=True):
            assert (rank.pid, rank.gpu_labels, rank.oom_count) == (local.pid, local.gpu_labels, local.oom_count)
            assert (rank.run, rank.host, rank.command) == (first.run, socket.gethostname(), "job.py")
            assert rank.reserved_bytes == pytest.approx(local.reserved_bytes, abs=GIB / 2)
        assert "ran out of memory" in second.oddities
        for panel in json.loads((ROOT / "monitoring/grafana.json").read_text())["panels"]:
            for target in panel["targets"]:
                eventually(lambda target=target: query(target["expr"].replace("$run", first.run)))

        job.execute("import gpudash; gpudash.stop()", rank=1)
        stopped_at = time.time()
        silent = eventually(lambda: fleet_if(True, False))[1]
        assert (silent.reserved_bytes, silent.oom_count) == (None, 1)
        assert stopped_at - 30 < silent.last_report_time <= stopped_at


def test_a_taken_port_is_an_error_for_a_call_and_one_line_for_a_job(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(gpudash.UnavailableError, match="already in use"):
            gpudash.serve_metrics(port)
        with Running(tmp_path, "--metrics-port", port, "-c", "print('trained')") as job:
            assert job.process.wait(60) == 0
    assert re.fullmatch(r"gpudash: Cannot serve metrics .* The job goes on.\ntrained\n", job.log.read_text())


def test_without_the_client_library_it_says_what_to_install_and_runs_nothing():
    prelude = "import sys; sys.modules['prometheus_client'] = None; import gpudash.results, runpy; "
    for code in ("gpudash.serve_metrics(9470)", "runpy.run_module('gpudash', run_name='__main__')"):
        command = [sys.executable, "-c", prelude + code, "run", "--metrics-port", "9470", "-c", "print('trained')"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert (done.returncode, done.stdout) == (1, "")
        assert "pip install prometheus-client" in done.stderr
