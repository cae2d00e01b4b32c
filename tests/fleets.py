"""Made-up ranks in a real Prometheus, and a proxy in front of it that counts, guards and misbehaves."""

import contextlib
import http.server
import json
import shutil
import subprocess
import threading
import time
from dataclasses import dataclass
from urllib.parse import parse_qs

import requests

from gpudash.model.steps import PHASES
from gpudash.remote import metric_names
from tests.browser.servers import Server
from tests.support import GIB, cannot_run, eventually


@dataclass(frozen=True)
class Rank:
    """Times are in seconds from when the server was filled. Each rank sees `gpus` GPUs, and uses one."""

    rank: int
    run: str = "gpt"
    host: str | None = None
    gpus: int = 2
    reserved_gib: float = 40
    utilization: float = 0.95
    data_share: float = 0.05
    step_seconds: float = 0.5
    step_age: float = 0.2
    world_size: int = 12
    instance: str | None = None
    oom_at: float | None = None
    since: float = -600
    until: float = 1800
    pid: int | None = 4000
    """`None` is an exporter of the first release, which has no steps and names no run."""

    @property
    def machine(self):
        return self.host or f"node{self.rank // self.gpus}"

    def uuid(self, index):
        return f"GPU-{self.machine}-{index}"

    def _of_gpu(self, index, moment):
        is_used = index == self.rank % self.gpus
        reserved, has_failed = self.reserved_gib * GIB * is_used, self.oom_at is not None and moment >= self.oom_at
        fields = {spec.field: 0 for spec in metric_names.ALLOCATOR} | {"oom_count": is_used and has_failed}
        fields |= dict.fromkeys(("reserved_bytes", "peak_reserved_bytes"), reserved)
        fields |= {"allocated_bytes": reserved * (0.5 + moment % 7 / 20), "peak_allocated_bytes": 0.9 * reserved}
        fields |= {"utilization_percent": 100 * self.utilization, "used_bytes": (self.reserved_gib + 1) * GIB}
        fields |= {"total_bytes": 80 * GIB, "power_watts": 600, "power_limit_watts": 700, "temperature_celsius": 60}
        fields |= {"sm_clock_mhz": 1980, "memory_clock_mhz": 2600}
        gpu = {"gpu_uuid": self.uuid(index)}
        for spec in (*metric_names.ALLOCATOR, *metric_names.GPU):
            yield spec.full_name, gpu, fields[spec.field] * spec.scale
        if is_used:
            yield "gpudash_stream_busy_ratio", gpu | {"stream": "default"}, self.utilization
        if self.pid:
            yield metric_names.MEAN_LOAD, gpu, self.utilization
            yield metric_names.RAISED_OOMS, gpu, fields["oom_count"]
            yield metric_names.DEVICE_INFO, gpu | {"cuda_index": str(index), "nvml_index": str(index)}, 1

    def _of_steps(self, moment, now):
        figures = {
            "count": (moment - self.since) // self.step_seconds,
            "end_time": now + moment - 40,
            "sample_count": 600,
        }
        figures |= {"step_seconds": self.step_seconds, "seconds": 60, "step_count": 60 / self.step_seconds}
        yield from ((spec.full_name, {}, figures[spec.field]) for spec in (*metric_names.STEPS, *metric_names.WINDOW))
        yield metric_names.STEP_AGE, {}, self.step_age  # its clock is 40 s behind
        yield metric_names.FLOOR.full_name, {}, 10 * GIB
        shares = {"data": self.data_share, "forward": 0.3, "backward": 0.65 - self.data_share, "optimizer": 0.05}
        for phase in PHASES:
            yield "gpudash_step_phase_ratio", {"phase": phase}, shares.get(phase, 0)
            yield "gpudash_step_phase_gpu_idle_ratio", {"phase": phase}, self.data_share * (phase == "data")

    def series(self, moment, now, *, in_full):
        for index in range(self.gpus):
            yield metric_names.GPU_INFO, {"gpu_uuid": self.uuid(index), "model": "Test GPU"}, 1
            yield from self._of_gpu(index, moment) if in_full else ()
        if self.pid:
            about = {"run": self.run, "host": self.machine, "pid": str(self.pid + self.rank), "script": "train.py"}
            about["world_size"] = str(self.world_size)
            yield metric_names.RANK_INFO, about, 1
            yield from self._of_steps(moment, now) if in_full else ()

    def lines(self, now, interval, in_full_since):
        target = {"job": "training" if self.pid else self.run, "rank": str(self.rank)}
        target |= {"node": self.machine} if self.instance else {}
        target["instance"] = self.instance or f"{self.machine}:{9470 + self.rank % self.gpus}"
        for moment in range(int(self.since), int(self.until) + 1, interval):
            for name, labels, value in self.series(moment, now, in_full=moment >= in_full_since):
                yield line(name, target | labels, value, now + moment)


def line(name, labels, value, when):
    written = ",".join(f'{label}="{_escaped(text)}"' for label, text in labels.items())
    return f"{name}{{{written}}} {float(value)} {when}\n"


def _escaped(text):
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")


def dcgm_lines(host, index, now, **labels):
    labels |= {
        "job": "dcgm",
        "Hostname": host,
        "gpu": str(index),
        "UUID": f"GPU-{host}-{index}",
        "modelName": "Test GPU",
    }
    for when in range(now - 60, now + 1800, 60):
        yield line("DCGM_FI_DEV_GPU_UTIL", labels, 30, when)
        yield line("DCGM_FI_DEV_FB_USED", labels, 2048, when)


def start_prometheus(folder, configuration="", prefix=""):
    if not (shutil.which("prometheus") and shutil.which("promtool")):
        cannot_run("Prometheus is not installed")
    (folder / "prometheus.yml").write_text(configuration)
    options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address=127.0.0.1:{port}"]
    server = Server([shutil.which("prometheus"), *options, f"--web.route-prefix={prefix or '/'}"], folder, {})
    server.url += prefix
    eventually(lambda: requests.get(f"{server.url}/-/ready", timeout=20).ok)
    return server


def filled_prometheus(folder, lines, prefix=""):
    """The samples reach into the future, so that the ranks go on reporting with nothing to scrape."""
    with (folder / "samples").open("w") as file:
        file.writelines(lines)
        file.write("# EOF\n")
    if shutil.which("promtool"):
        command = ["promtool", "tsdb", "create-blocks-from", "openmetrics", "--quiet", "samples", "data"]
        subprocess.run(command, cwd=folder, check=True)
    (folder / "samples").unlink()
    return start_prometheus(folder, prefix=prefix)


def lines_of(ranks, now, *, interval=60, in_full_since=-86400):
    return (
        each for rank in sorted(ranks, key=lambda rank: rank.since) for each in rank.lines(now, interval, in_full_since)
    )


class Proxy(http.server.ThreadingHTTPServer):
    """`change` takes each answer's status and body, and the request's headers, and gives the first two anew."""

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Forwarder)
        self.upstream, self.url = upstream, f"http://127.0.0.1:{self.server_port}"
        self.queries, self.change = [], lambda status, body, _headers: (status, body)
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def add(self, **fields):
        self.change = lambda status, body, _headers: (status, json.dumps(json.loads(body) | fields).encode())

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Forwarder(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        fields = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        self.server.queries.append({name: value for name, [value] in fields.items()})
        answer = requests.post(self.server.upstream + self.path, fields, timeout=60)
        status, body = self.server.change(answer.status_code, answer.content, self.headers)
        with contextlib.suppress(OSError):  # the client may have given up
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def troubled_fleet(folder, prefix=""):
    """Gives the server, and the time that it was filled at."""
    now = int(time.time())
    faults = {3: {"reserved_gib": 70, "oom_at": -240}, 5: {"data_share": 0.45}, 6: {"until": -360, "oom_at": -420}}
    ranks = [Rank(rank, **faults.get(rank, {})) for rank in range(12)]
    ranks += [Rank(rank, run="healthy", host="calm", reserved_gib=20 + rank) for rank in range(2)]
    ranks += [Rank(rank, run='<b>"ended"\\</b>', host="calm", pid=100, since=-4200, until=-1200) for rank in range(2)]
    ranks += [Rank(rank, run="released", host="old", pid=None, until=(1800, -420)[rank]) for rank in range(2)]
    ranks += [Rank(0, pid=200, host="replaced", since=-1500, until=-900), Rank(0, "gone", since=-5400, until=-4800)]
    others = [*dcgm_lines("node0", 0, now), *dcgm_lines("node3", 0, now), *dcgm_lines("spare", 1, now, pod="notebook")]
    return filled_prometheus(folder, [*lines_of(ranks, now), *others], prefix), now
