import os

import pytest

import gpudash
from gpudash.model.updates import MARKS_PER_KIND, Span
from gpudash.sampling import lifecycle
from tests.clock import advance, skipping
from tests.cuda.helpers import block, let_every_job_run, part
from tests.support import MIB, eventually


def kinds_seen_while_training(seconds, after_step):
    import torch

    gpudash.start()
    model = torch.nn.Sequential(*(torch.nn.Linear(1024, 1024) for _ in range(6))).cuda()
    optimizer, side, kinds = torch.optim.Adam(model.parameters()), torch.cuda.Stream(), set()
    end, step = skipping.now() + seconds, 0
    while skipping.now() < end and not kinds:
        step += 1
        with torch.cuda.stream(side):
            batch = torch.empty(1024 * (1 + step * 7 % 13), 1024, device="cuda")
        loss = model(batch).sin().sum()
        after_step(loss)
        optimizer.step()
        optimizer.zero_grad()
        advance(0.1)
        kinds |= {each.kind for each in gpudash.findings()}
    return kinds


def test_a_healthy_run_raises_none():
    assert kinds_seen_while_training(25, lambda loss: loss.backward()) == set()


def test_a_leak_is_found():
    kept = []
    assert kinds_seen_while_training(90, lambda loss: (loss.backward(), kept.append(block(8)))) == {"climbing"}


@pytest.mark.simulator
def test_retries_and_throttling_are_found_and_the_latter_ends():
    gpudash.start()
    block(1)
    let_every_job_run()  # retries count from the first reading that was examined
    assert part(f"memory/{gpudash.devices()[0].key}").retry_count == 0
    for size in range(4200, 5000, 100):
        block(size)
    os.environ["CUDASIM_NVML"] = "throttled"
    eventually(lambda: [each.kind for each in gpudash.findings()] == ["retries", "throttled"])
    assert "7 times" in gpudash.findings()[0].evidence
    del os.environ["CUDASIM_NVML"]
    eventually(lambda: len(gpudash.findings()) == 1)


def test_regions_have_their_change_and_peak_and_a_hot_loop_is_merged():
    import torch

    with gpudash.mark("unwatched"):
        pass
    gpudash.start()
    with gpudash.mark("raises the peak"):
        block(300)
        kept = block(20)
    with gpudash.mark("stays under it"):
        block(100)
    with gpudash.mark("still"):
        pass
    for _ in range(2000):
        gpudash.mark("hot")(block)(1)
    spans = gpudash.spans()
    assert [(each.change_bytes, each.peak_is_lower_bound) for each in spans[:3]] == [
        (kept.numel(), False),
        (0, True),
        (0, False),
    ]
    assert (spans[0].peak_bytes, torch.cuda.max_memory_allocated()) == (300 * MIB, 300 * MIB)
    assert sum(each.count for each in spans[3:]) == 2000
    assert len(spans) < 100


def test_spans_say_when_the_oldest_have_been_dropped():
    gpudash.start()
    history = lifecycle.require().history
    for number in range(MARKS_PER_KIND + 1):
        now = history.clock()
        history.mark(Span(time=now, kind="region", text=str(number), start_time=now, duration_seconds=0))
        if number == 5:
            assert gpudash.spans().note is None
    assert "Only the last 1,000 region marks" in gpudash.spans().note
