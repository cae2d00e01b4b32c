"""Where steps end. The clock moves only when a test advances it, so every duration is exact."""

import pickle
import sys
from concurrent import futures

import pytest

import gpudash
from gpudash.sources.local import LocalSource
from tests.clock import advance, skipping
from tests.cuda.stepping import milliseconds, new_optimizer
from tests.support import send

pytestmark = [pytest.mark.simulator, pytest.mark.usefixtures("_stopped_clock")]


@pytest.mark.parametrize("critic_steps", [1, 5])
@pytest.mark.parametrize("starts_between_them", [False, True])
def test_a_gans_optimizers_make_one_step_and_a_setting_waits_for_its_end(critic_steps, starts_between_them):
    critic, generator = new_optimizer(), new_optimizer()
    source, seen = None if starts_between_them else LocalSource(), []
    for step in range(5):
        if step == 3:
            send(source, {"do": "set", "key": "cudnn.enabled", "value": False})
        for _ in range(critic_steps):
            advance(0.01)
            critic.step()
        source = source or LocalSource()
        seen.append(gpudash.settings["cudnn.enabled"])
        advance(0.02)
        generator.step()
    assert milliseconds()[-4:] == [10 * critic_steps + 20] * 4
    assert seen == [True] * 4 + [False]
    if critic_steps == 1:
        assert [each.index for each in gpudash.steps()] == [1, 2, 3, 4]


def test_a_setting_waits_for_the_second_optimizer_even_in_the_first_step_that_is_seen():
    gpudash.start(track_steps=False)
    critic, generator = new_optimizer(), new_optimizer()
    send(LocalSource(), {"do": "set", "key": "cudnn.enabled", "value": False})
    seen = []
    for _ in range(3):
        critic.step()
        seen.append(gpudash.settings["cudnn.enabled"])
        generator.step()
    assert seen == [True, True, False]


def test_optimizers_that_take_turns_for_long_each_have_their_steps():
    gpudash.start()
    first, second = new_optimizer(), new_optimizer()
    for _ in range(2):
        for _ in range(12):
            advance(0.01)
            first.step()
        for _ in range(12):
            advance(0.02)
            second.step()
    assert milliseconds() == ([10] * 11 + [20] * 11) * 2


def test_wrapped_and_inherited_steps_count_once():
    import torch

    class Inheriting(torch.optim.SGD):
        def step(self):
            super().step()
            advance(0.01)

    class Wrapping(torch.optim.Optimizer):
        def __init__(self, weights, lr):
            super().__init__(weights, {"lr": lr})
            self.inner = Inheriting(weights, lr=lr)

        def step(self):
            self.inner.step()
            advance(0.01)

    gpudash.start()
    new_optimizer()  # torch hooks a class's step when its first instance is made
    optimizer = new_optimizer(Wrapping)
    torch.optim.lr_scheduler.StepLR(optimizer, 1)
    for _ in range(4):
        optimizer.step()
    assert milliseconds() == [20] * 3


def test_steps_that_a_scaler_skips_are_steps_and_the_scaler_is_none_the_wiser():
    import torch

    gpudash.start()
    optimizer, scaler = new_optimizer(device="cpu"), torch.amp.GradScaler("cpu")  # the simulator computes no infinity
    [weight] = optimizer.param_groups[0]["params"]
    for step in range(8):
        optimizer.zero_grad()
        scaler.scale(weight.sum() * (float("inf") if step in (3, 5, 6) else 1)).backward()
        advance(0.01)
        scaler.step(optimizer)
        scaler.update()
    assert milliseconds() == [10] * 7
    assert [each.index for each in gpudash.steps() if each.was_skipped] == [3, 5, 6]
    assert pickle.loads(pickle.dumps(scaler)).get_scale() == 2.0**13


@pytest.mark.parametrize("updates_after_each", [False, True])
@pytest.mark.parametrize("skipping_one", [0, 1])
def test_a_gans_steps_stay_whole_when_a_scaler_skips_either_optimizer(skipping_one, updates_after_each):
    import torch

    gpudash.start()
    optimizers, scaler = [new_optimizer(device="cpu") for _ in range(2)], torch.amp.GradScaler("cpu")
    for step in range(7):
        for place, optimizer in enumerate(optimizers):
            optimizer.zero_grad()
            factor = float("inf") if (step, place) == (4, skipping_one) else 1
            scaler.scale(optimizer.param_groups[0]["params"][0].sum() * factor).backward()
            advance(0.01)
            scaler.step(optimizer)
            if place or updates_after_each:
                scaler.update()
    assert milliseconds() == [20] * 6


def test_threads_that_end_steps_at_once_leave_a_recording_whole(tmp_path):
    sys.setswitchinterval(1e-6)
    skipping._stopped_at = 0
    with gpudash.record(tmp_path / "run.gpudash"), futures.ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: [gpudash.end_step() for _ in range(3000)], range(3)))
    recorded = gpudash.steps(source=tmp_path / "run.gpudash")
    assert min(each.duration_seconds for each in recorded) > 0
    assert gpudash.history(source=tmp_path / "run.gpudash").note is None


def compile_counts():
    from torch._dynamo import convert_frame, utils

    return sum(convert_frame.FRAME_COMPILE_COUNTER.values()), sum(utils.counters["graph_break"].values())


def traceable_optimizer():
    """Unlike torch's own, its step has no graph break."""
    import torch

    class Traceable(torch.optim.Optimizer):
        def __init__(self, weights, lr):
            super().__init__(weights, {"lr": lr})

        @torch.no_grad()
        def step(self):
            for weight in self.param_groups[0]["params"]:
                weight.sub_(weight.grad)

    return new_optimizer(Traceable, "cpu")


@pytest.mark.parametrize("starts_at", [0, 3])
@pytest.mark.parametrize("is_traceable", [False, True])
def test_a_compiled_optimizer_is_followed_with_no_graph_break_or_recompile(is_traceable, starts_at):
    import torch

    def train(start):
        torch._dynamo.reset()
        torch._dynamo.utils.counters.clear()
        optimizer = traceable_optimizer() if is_traceable else new_optimizer(torch.optim.Adam, "cpu")
        step = torch.compile(lambda: optimizer.step(), backend="eager", fullgraph=is_traceable)  # noqa: PLW0108
        for index in range(8):
            if index == starts_at:
                start()
            advance(0.01)
            step()
        return step, compile_counts()

    _, unwatched = train(lambda: None)
    step, watched = train(gpudash.start)
    if is_traceable and starts_at:
        assert "compile one again" in gpudash.steps().note
    else:
        assert milliseconds() == [10] * (7 - starts_at)
    gpudash.stop()
    step()
    assert watched == compile_counts() == unwatched


def test_end_step_works_without_the_sampler_in_compiled_code_and_in_place_of_optimizers():
    import torch

    gpudash.end_step()
    gpudash.start()
    infer = torch.compile(lambda x: (x + 1, gpudash.end_step()), backend="eager", fullgraph=True)
    for _ in range(4):
        advance(0.01)
        infer(torch.ones(1))
    assert (milliseconds(), compile_counts()) == ([10] * 3, (1, 0))
    optimizer = new_optimizer()
    for _ in range(3):
        for _ in range(20):
            advance(0.003)
            optimizer.step()
        gpudash.end_step()
    for _ in range(50):  # without it, the optimizer ends steps again
        advance(0.02)
        optimizer.step()
    assert milliseconds()[3:] == [3] * 19 + [60] * 2 + [20] * 49
