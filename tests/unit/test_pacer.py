import sys

import pytest

from gpudash.model import pacer
from gpudash.model.pacer import Pacer


@pytest.fixture(autouse=True)
def _stopped_time(monkeypatch, clock):
    monkeypatch.setattr(pacer.clock, "now", clock)


def runs_within(seconds, paced, clock, cost):
    end, count = clock.now + seconds, 0
    while clock.now < end:
        if paced.is_due:
            with paced.measuring():
                clock.now += cost
            count += 1
        clock.now += 1 / 64
    return count


@pytest.mark.parametrize(("cost", "runs"), [(0.0, 100), (0.05, 20), (0.5, 2)])
def test_work_keeps_to_its_share_and_to_the_shortest_wait(cost, runs, clock):
    assert runs_within(100, Pacer(0.01, shortest_seconds=1.0, timer=clock), clock, cost) == runs


def test_a_burst_is_allowed_once_and_again_after_a_quiet_time(clock):
    paced = Pacer(0.05, shortest_seconds=1.0, burst_seconds=15.0, timer=clock)
    assert [runs_within(seconds, paced, clock, 0) for seconds in (0.5, 10)] == [16, 10]
    clock.now += 60
    assert runs_within(0.5, paced, clock, 0) == 16


def test_runs_that_were_not_due_do_not_pile_up_waits(clock):
    paced = Pacer(1.0, shortest_seconds=2.0)
    for _ in range(50):
        with paced.measuring():
            pass
    clock.now += 2
    assert paced.is_due


def test_a_run_that_imported_a_module_is_not_held_against_the_next(clock, monkeypatch):
    paced = Pacer(0.01, timer=clock)
    with paced.measuring():
        monkeypatch.setitem(sys.modules, "a_new_module", sys)
        clock.now += 1
    assert paced.is_due
