import itertools
import math
import random

import pytest

from gpudash.histories.store import HistoryStore
from gpudash.model.steps import StepBatch
from gpudash.model.updates import Mark
from gpudash.sampling.steps.effects import EffectCollector
from tests.support import MIB


def white(luck):
    return (luck.gauss(0, 0.05) for _ in itertools.count())


def drifting(luck, memory=0.97):
    return itertools.accumulate(white(luck), lambda level, kick: memory * level + 0.3 * kick)


def wandering(luck):
    return drifting(luck, memory=1)


def disturbed(luck):
    """A neighbour comes and goes, and some steps stall."""
    level = 0
    for noise in white(luck):
        level = 0.2 - level if luck.random() < 0.01 else level
        yield level + noise + (luck.random() < 0.02)


def stalling_loader(luck):
    return (noise + (step % 4 == 0) for step, noise in enumerate(white(luck)))


class Run:
    """Steps of 0.2 s, in batches of five."""

    def __init__(self, noise):
        self.now, self.count, self.noise = 1000.0, 0, noise
        self.parameter_count = 1
        self.history = HistoryStore(lambda: self.now)
        self.collector, self.outcomes = EffectCollector(self.history), set()

    def train(self, seconds, *, factor=1.0, reserved_mib=100, has_pauses=False):
        for _ in range(seconds):
            lengths = [round(2e5 * factor * math.exp(next(self.noise))) for _ in range(5)]
            batch = StepBatch(
                first_index=self.count,
                start_time=self.now,
                microseconds=lengths,
                allocated_bytes=[0] * 5,
                reserved_bytes=reserved_mib * MIB,
                pauses=list(range(5)) if has_pauses else [],
                parameter_count=self.parameter_count,
            )
            self.history.add_steps(batch)
            self.now, self.count = batch.end_time, self.count + 5
            if self.count % 10 == 0:
                self.outcomes |= {each.outcome for each in self.effects()}
        return self

    def change(self, key="a"):
        self.collector.note_change(self.now, [(key, Mark(time=self.now, kind="setting", text=f"{key} = 1"))])
        return self

    def effects(self):
        self.collector.update(at_once=True)
        return self.history.part("setting_effects") or []


def runs(noise, factor):
    return [Run(noise(random.Random(seed))).train(35).change().train(35, factor=factor) for seed in range(100)]


@pytest.mark.parametrize("noise", [white, drifting, wandering, disturbed, stalling_loader])
def test_of_100_runs_with_no_real_change_at_most_5_ever_claim_one(noise):
    done = runs(noise, 1.0)
    assert sum(each.effects()[0].outcome == "no measurable change" for each in done) >= 95
    assert sum(bool(each.outcomes & {"faster", "slower"}) for each in done) <= 5


@pytest.mark.parametrize(("factor", "outcome"), [(0.88, "faster"), (1.12, "slower")])
def test_a_real_change_is_found_and_its_interval_holds_the_truth(factor, outcome):
    found = [each.effects()[0] for each in runs(white, factor)]
    intervals = [
        each.text.partition("(")[2].partition(")")[0].split(" to ") for each in found if each.outcome == outcome
    ]
    assert sum(int(low) <= 12 <= int(high) for low, high in intervals) >= 95


def steady():
    return Run(itertools.repeat(0))


def test_warm_up_and_pauses_are_left_out_and_reserved_memory_is_compared():
    run = steady().train(1, factor=9).train(10).change().train(1, factor=20).train(5, factor=0.5, reserved_mib=300)
    run.train(1, factor=50, has_pauses=True).train(5, factor=0.5, reserved_mib=300)
    assert run.effects()[0].text == (
        "50% faster (50 to 50): a step took 200 ms before and 100 ms after, "
        "and reserved memory went from 100.0 MiB to 300.0 MiB"
    )


def test_each_change_is_compared_with_the_steps_since_the_one_before():
    run = steady().change("set-up").train(10).change("a").change("b").train(10, factor=2).change("a").train(10)
    assert [(each.keys, each.text[:11]) for each in run.effects()] == [
        (("a", "b"), "100% slower"),
        (("a",), "50% faster "),
    ]


def test_too_few_steps_give_no_outcome_and_say_so():
    run = steady().train(10).change().train(1)
    assert "not measured yet" in run.effects()[0].text
    first, second = run.change().train(10).effects()
    assert (first.outcome, second.outcome) == (None, None)
    assert first.text.endswith("ran after it")
    assert second.text.endswith("ran before it")


def test_a_loop_whose_host_runs_ahead_and_then_waits_is_compared_by_whole_bursts():
    run = Run(math.log(0.01 if step % 7 else 6.94) for step in itertools.count()).train(60).change()
    assert run.train(90, factor=0.7).effects()[0].text.startswith("30% faster (30 to 30): a step took 200 ms before")


def test_steps_of_another_model_are_not_compared():
    run = steady().train(10).change()
    run.parameter_count = 2
    [effect] = run.train(10, factor=3).effects()
    assert (effect.outcome, "different models" in effect.text) == (None, True)
