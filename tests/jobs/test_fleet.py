"""A fleet of made-up ranks, read from a real Prometheus."""

import base64
import json
import re
import subprocess
import threading
import time

import pytest

import gpudash
from gpudash.backend import identity
from gpudash.commands.table import EmptyCache, OpenRank
from gpudash.model.timeline import curve_of
from gpudash.remote.fleet import prometheus, rank_source, refreshing
from gpudash.remote.fleet.fleet_ranks import FleetRanks
from gpudash.sources.rank_picker import RankPicker
from tests.browser.servers import free_port
from tests.fleets import Proxy, Rank, filled_prometheus, line, lines_of, troubled_fleet
from tests.support import GIB, ROOT, eventually

pytestmark = pytest.mark.xdist_group("fleet")
SECRET = "s3cr3t-t0ken"


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    server, now = troubled_fleet(tmp_path_factory.mktemp("prometheus"), prefix="/behind/a/prefix")
    with server:
        yield server.url, now


@pytest.fixture
def proxy(filled, monkeypatch):
    monkeypatch.setattr(refreshing, "SHORTEST_SECONDS", 0.05)
    with Proxy(filled[0]) as opened:
        yield opened


def parts_when(picker, holds):
    return eventually(lambda: holds(parts := picker.update_since(None).parts) and parts)


def opened_rank(url, run, rank):
    picker = RankPicker(FleetRanks(url, ["memory"]))
    runs = parts_when(picker, lambda parts: parts["ranks"].runs)["ranks"].runs
    picker.run(OpenRank(key=next(each for each in runs if each.name == run).ranks[rank].key))
    return picker


def test_each_rank_has_a_row_and_only_the_odd_ones_are_named(filled):
    url, now = filled
    fleet = gpudash.fleet(f"{url}/graph?g0.expr=up")
    ranks = {(each.run, each.rank): each for each in fleet}
    assert [each.rank for each in fleet if each.run == "gpt"] == list(range(12))
    assert {run for run, _ in ranks} == {"gpt", "healthy", "released", '<b>"ended"\\</b>'}
    usual = ranks["gpt", 9]
    assert (usual.host, usual.pid, usual.gpus, usual.reserved_bytes) == ("node4", 4009, (1,), 40 * GIB)
    assert (usual.utilization_percent, usual.step_seconds, usual.total_bytes, usual.missing) == (95, 0.5, 80 * GIB, {})
    odd = {key: each.oddities for key, each in ranks.items() if each.oddities}
    assert list(odd) == [("gpt", 3), ("gpt", 5), ("gpt", 6), ("released", 1)]
    assert odd["gpt", 3] == ("ran out of memory", "reserves 70.00 GiB where the others reserve 40.00 GiB")
    assert "45% of its time in the data phase" in odd["gpt", 5][0]
    assert [text[:17] for text in odd["gpt", 6]] == ["has not reported ", "ran out of memory"]
    silent = [(each.last_report_time - now, each.reserved_bytes) for each in fleet if not each.is_answering]
    assert silent == [(-1200, None), (-1200, None), (-360, None), (-420, None)]
    assert (ranks["released", 0].host, ranks["released", 0].reserved_bytes) == ("old", 40 * GIB)
    others = [(each.host, each.used_bytes, each.pod) for each in fleet.other_gpus]
    assert others == [("node3", 2 * GIB, None), ("spare", 2 * GIB, "notebook")]
    assert "<b>" not in fleet._repr_html_()
    assert json.dumps(fleet.to_dict())


def test_more_ranks_take_no_more_queries_and_a_slow_host_is_named_whole(filled, proxy, tmp_path):
    faults = {rank: {"data_share": 0.4} for rank in range(16, 24)} | {40: {"until": -600}}
    ranks = [Rank(rank, **{"gpus": 1, "since": -720, "until": 960} | faults.get(rank, {})) for rank in range(64)]
    gpudash.fleet(proxy.url)
    with filled_prometheus(tmp_path, lines_of(ranks, filled[1], interval=120)) as server, Proxy(server.url) as large:
        assert [each.rank for each in gpudash.fleet(large.url) if each.oddities] == list(faults)
    assert len(large.queries) <= len(proxy.queries) <= 12


def test_reruns_restarts_hangs_and_shared_addresses(filled, tmp_path):
    ranks = [Rank(rank, "smaller", world_size=4, pid=1, since=-1500, until=-900) for rank in range(4)]
    ranks += [Rank(rank, "smaller", world_size=2, step_age=200) for rank in range(2)]
    ranks += [Rank(0, "restarted", "b", pid=1, until=-60), Rank(0, "restarted", "b", pid=2, since=-30)]
    ranks += [Rank(0, host, host, instance="localhost:9470") for host in ("c", "d")]
    ranks += [Rank(0, "unmarked", "e", until=-60)]  # it died while Prometheus was stopped
    now = int(time.time())
    down = line("up", {"job": "training", "instance": "e:9470"}, 0, now)
    with filled_prometheus(tmp_path, [*lines_of(ranks, now, interval=30), down]) as server:
        fleet = gpudash.fleet(server.url)
        runs = parts_when(RankPicker(FleetRanks(server.url, [])), lambda parts: parts["ranks"].runs)["ranks"].runs
    assert [(each.run, each.pid) for each in fleet[2:-1]] == [("restarted", 2), ("smaller", 4000), ("smaller", 4001)]
    assert not any(each.oddities for each in fleet)
    assert (fleet[3].step_seconds, fleet[3].last_step_time) == (None, pytest.approx(now - 200, abs=60))
    assert [each.name for each in runs if "no step since" in str(each.trouble)] == ["smaller"]
    assert "smaller has had no step since" in fleet.note
    assert [each.reserved_bytes for each in fleet[:2]] == [None, None]
    assert (fleet[-1].is_answering, fleet[-1].last_report_time) == (False, now - 60)
    assert "Relabel" in fleet.note


def test_a_rank_opens_with_its_own_history_and_takes_no_command(filled):
    url, now = filled
    update = (picker := opened_rank(url, "gpt", 3)).update_since(None)
    reserved = curve_of(update, "GPU-node1-1/reserved_bytes")
    assert (set(reserved.maximum), reserved.times[0]) == ({70 * GIB}, pytest.approx(now - 600, abs=5))
    assert [(mark.kind, mark.time) for mark in update.marks] == [("oom", pytest.approx(now - 240, abs=5))]
    assert set(curve_of(update, "GPU-node1-1/step_milliseconds").mean) == {500}
    assert update.parts["time_breakdown"].phases["forward"].share == 0.3
    with pytest.raises(gpudash.ReadOnlyError):
        picker.run(EmptyCache())
    # These two had one address, one after the other.
    later = opened_rank(url, "healthy", 0).update_since(None)
    assert set(curve_of(later, "GPU-calm-0/reserved_bytes").maximum) == {20 * GIB}
    earlier = opened_rank(url, '<b>"ended"\\</b>', 0).update_since(None)
    assert (earlier.now, earlier.parts["memory/GPU-calm-0"].reserved_bytes) == (now - 1200, 40 * GIB)
    assert "has not reported since" in earlier.parts["source_notice"].text


@pytest.mark.parametrize("after", [0, 1e9 - 90_000, 1e9 - 4000, 1e9 - 17.5, 1e9 - 1])
def test_ranges_join_up_and_keep_to_the_limit_on_points(after):
    times = [each for first, last, step in rank_source.ranges(after, 1e9) for each in range(first, last + 1, step)]
    assert times == sorted(set(times))
    assert len(times) < 11_000
    assert max(after, 1e9 - 86_400) < times[0] <= max(after, 1e9 - 86_400) + 60
    assert times[-1] == 1e9


def test_a_server_that_hangs_or_fails_costs_a_notice_and_the_page_recovers(proxy):
    passes, may_answer = proxy.change, threading.Event()
    proxy.change = lambda status, body, _headers: may_answer.wait(60) and (status, body)
    picker = RankPicker(FleetRanks(proxy.url, ["memory"]))
    assert picker.update_since(None).parts["ranks"].note == "Asking Prometheus…"
    lost = picker.update_since(picker.update_since(None).cursor)
    assert lost.upto > lost.after  # or a page could not tell that it has missed this update
    may_answer.set()
    runs = parts_when(picker, lambda parts: parts["ranks"].runs)["ranks"].runs
    proxy.change = lambda *_: (503, b"Service Unavailable")
    down = parts_when(picker, lambda parts: parts["source_notice"] and parts["ranks"].is_stale)
    assert re.search(r"down or overloaded.*The figures are from", down["source_notice"].text)
    assert len(down["ranks"].runs) == len(runs)
    proxy.change = passes
    assert len(parts_when(picker, lambda parts: not parts["source_notice"])["ranks"].runs) == len(runs)


@pytest.mark.parametrize("fields", [{"warnings": ["store eu-1 timed out"]}, {"isPartial": True}])
def test_a_partial_answer_is_given_with_its_warning(proxy, fields):
    proxy.add(**fields)
    fleet = gpudash.fleet(proxy.url)
    assert (len(fleet), len(fleet.warnings)) == (18, 1)
    assert "may be incomplete" in repr(fleet)
    assert (
        "store"
        in parts_when(RankPicker(FleetRanks(proxy.url, [])), lambda parts: parts["source_notice"])["source_notice"].text
    )


@pytest.mark.parametrize(
    ("variables", "header"),
    [
        ({"TOKEN": f"{SECRET}\n"}, f"Bearer {SECRET}"),
        ({"USER": "ada", "PASSWORD": SECRET}, f"Basic {base64.b64encode(f'ada:{SECRET}'.encode()).decode()}"),
    ],
)
def test_credentials_come_from_the_environment_and_are_never_shown(proxy, monkeypatch, variables, header):
    proxy.change = lambda status, body, headers: (status, body) if headers["Authorization"] == header else (401, b"")
    with pytest.raises(gpudash.UnavailableError, match="Set GPUDASH_PROMETHEUS_TOKEN"):
        gpudash.fleet(proxy.url)
    for name, value in variables.items():
        monkeypatch.setenv(f"GPUDASH_PROMETHEUS_{name}", value)
    assert gpudash.fleet(proxy.url)
    proxy.change = lambda _s, _b, headers: (
        400,
        json.dumps({"status": "error", "error": headers["Authorization"]}).encode(),
    )
    with pytest.raises(gpudash.UnavailableError, match=r"it answered: \w+ \*\*\*\.$"):
        gpudash.fleet(proxy.url)


@pytest.mark.parametrize(
    "url",
    [
        f"http://ada:{SECRET}@127.0.0.1",
        f"ada:{SECRET}@127.0.0.1",
        f"http://ada:{SECRET}/",
        f"http://ada:1/{SECRET}@127.0.0.1",
        9090,
    ],
)
def test_a_bad_address_is_refused_without_being_repeated(url):
    with pytest.raises(gpudash.InvalidArgumentError) as raised:
        gpudash.fleet(url)
    assert SECRET not in str(raised.value)


def test_each_way_of_failing_is_named(filled, proxy, monkeypatch):
    def cause(url=proxy.url):
        with pytest.raises(gpudash.UnavailableError) as raised:
            gpudash.fleet(url)
        return str(raised.value)

    assert "Connection refused" in cause(f"http://127.0.0.1:{free_port()}")
    assert "path prefix" in cause(filled[0].removesuffix("/prefix"))
    for answer, words in (((200, b"<html>Sign in"), "API is not at"), ((302, b""), "redirects")):
        proxy.change = lambda *_, answer=answer: answer
        assert words in cause()
    with monkeypatch.context() as patch:
        for name, value in {
            "http_proxy": f"http://ada:{SECRET}@127.0.0.1:99999",
            "no_proxy": "",
            "NO_PROXY": "",
        }.items():
            patch.setenv(name, value)
        assert cause().endswith("in the environment, is malformed.")
    monkeypatch.setattr(prometheus, "MOST_BYTES", 10)
    assert "the limit" in cause(filled[0])
    monkeypatch.setattr(prometheus, "TIMEOUT_SECONDS", 1)
    proxy.change = lambda status, body, _headers: threading.Event().wait(3) or (status, body)
    assert "has not answered within 1 s" in cause()


@pytest.mark.parametrize(
    ("variables", "name"),
    [
        ({"GPUDASH_RUN_NAME": "mine", "SLURM_JOB_ID": "7"}, "mine"),
        ({"SLURM_JOB_ID": "7", "SLURM_JOB_NAME": "pretrain", "MASTER_PORT": "1"}, "pretrain-7"),
        ({"MASTER_ADDR": "node0", "MASTER_PORT": "29500"}, "node0:29500"),
        ({"MASTER_ADDR": "localhost", "MASTER_PORT": "29500"}, "here:29500"),
    ],
)
def test_a_runs_name(monkeypatch, variables, name):
    monkeypatch.setattr("socket.gethostname", lambda: "here")
    for variable, value in (variables | {"RANK": "1"}).items():
        monkeypatch.setenv(variable, value)
    assert identity.run_name() == name


def test_the_alert_rules_and_the_recipes_pass_promtool(filled, tmp_path):
    subprocess.run(["promtool", "test", "rules", "alerts_test.yml"], cwd=ROOT / "monitoring", check=True)
    recipes = re.findall(r"```yaml\n(scrape_configs.*?)```", (ROOT / "docs/fleet.md").read_text(), re.DOTALL)
    assert len(recipes) == 2
    for recipe in recipes:
        # Debian builds Prometheus without its discovery for Kubernetes.
        (tmp_path / "prometheus.yml").write_text(re.sub(r" +kubernetes_sd_configs:\n.*\n", "", recipe))
        subprocess.run(["promtool", "check", "config", "--syntax-only", "prometheus.yml"], cwd=tmp_path, check=True)
