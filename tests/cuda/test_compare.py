import itertools
import random
import types

import pytest

import gpudash
from tests.cuda.helpers import block, keep_busy
from tests.support import MIB, is_older

GRID = {"matmul.precision": ["highest", "high"], "cudnn.allow_tf32": [False, True]}


def test_it_finds_what_each_setting_does_and_leaves_no_trace():
    import numpy as np
    import torch

    side, seen = torch.cuda.Stream(), []
    block(200)
    rnn = types.SimpleNamespace() if is_older("torch", "2.9") else torch.backends.cudnn.rnn
    rnn.fp32_precision = "ieee"
    before = dict(gpudash.settings), torch.get_rng_state().tolist(), random.getstate()

    def step():
        is_fast = gpudash.settings["matmul.precision"] == "high"
        seen.append(is_fast)
        keep_busy(side, 0.01 if is_fast else 0.1)
        block(5), block(30 if is_fast else 10)
        noise = torch.rand(3, dtype=torch.float64) * 0 + torch.rand(3).gt(2) + random.random() + np.random.rand()
        return {"loss": [noise + 0.25 * is_fast, float("nan")], "name": "x", "array": np.ones(2)}

    trials = gpudash.compare(step, GRID, repeats=12, warmup=1)
    assert [list(trial.settings.values()) for trial in trials] == [*map(list, itertools.product(*GRID.values()))]
    assert [trial.verdict for trial in (trials[0], *trials[2:])] == ["baseline", "faster", "faster"]
    assert [trial.peak_bytes for trial in trials] == [15 * MIB, 15 * MIB, 35 * MIB, 35 * MIB]
    assert [trial.max_difference for trial in trials] == pytest.approx([0, 0, 0.25, 0.25])
    assert len(list(itertools.groupby(seen))) > 12
    assert (dict(gpudash.settings), torch.get_rng_state().tolist(), random.getstate()) == before
    assert (torch.cuda.max_memory_allocated(), rnn.fp32_precision) == (200 * MIB, "ieee")
    assert not torch._C._cuda_isHistoryEnabled()


def test_an_unrepeatable_function_gets_no_difference_and_the_users_history_goes_on():
    import torch

    calls = itertools.count()
    block(1)
    torch.cuda.memory._record_memory_history(stacks="python", max_entries=5)
    trials = gpudash.compare(lambda: ([block(1) for _ in range(9)] and None, next(calls)), GRID, repeats=8)
    assert {(trial.max_difference, trial.peak_bytes) for trial in trials} == {(None, None)}
    assert "not repeatable" in repr(trials)
    assert "does not keep all" in repr(trials)
    assert torch._C._cuda_isHistoryEnabled()


def test_every_setting_is_restored_after_an_error_or_an_interrupt():
    import torch

    block(1)
    gpudash.settings["debug.sync"] = "error"
    before = dict(gpudash.settings)
    for failure, at in itertools.product((ZeroDivisionError, KeyboardInterrupt), (0, 9, 20)):
        calls = itertools.count()

        def step(calls=calls, at=at, failure=failure):
            torch.backends.cudnn.deterministic = True
            if next(calls) == at:
                raise failure

        with pytest.raises(failure):
            gpudash.compare(step, GRID)
        assert dict(gpudash.settings) == before


def test_a_bad_grid_is_refused_before_any_call():
    off = {f"attention.{name}": [True, False] for name in ("flash", "cudnn", "math", "mem_efficient")}
    for grid, options, words in [
        ({"cudnn.benchmark": [False, True]}, {}, "plan cache"),
        ({"cudnn.benchmark_limit": [0, 10]}, {}, "plan cache"),
        ({"matmul.precision": "high"}, {}, "list of the values"),
        ({"matmul.precision": ["high", "low"]}, {}, "'medium'"),
        ({"nothing": [1]}, {}, "no setting"),
        ({}, {}, "maps keys"),
        (off, {}, "last attention backend"),
        (GRID, {"repeats": 3}, "from 8"),
    ]:
        with pytest.raises(gpudash.GpudashError, match=words):
            gpudash.compare(lambda: pytest.fail("called"), grid, **options)


def test_functions_are_compared_by_name_alone_or_under_a_grid():
    import torch

    def step(mib, seconds):
        keep_busy(torch.cuda.current_stream(), seconds)
        block(mib)
        return mib / 10

    named = {"plain": lambda: step(40, 0.03), "<b>lean</b>": lambda: step(20, 0.003)}
    trials = gpudash.compare(named, repeats=10, warmup=1)
    assert [(each.name, each.verdict, each.peak_bytes, each.max_difference) for each in trials] == [
        ("plain", "baseline", 40 * MIB, 0),
        ("<b>lean</b>", "faster", 20 * MIB, 2),
    ]
    assert (repr(trials).startswith("function"), trials["plain"]) == (True, trials[0])
    assert trials.plot().data[1].name.startswith("&lt;b&gt;lean")
    crossed = gpudash.compare({"a": int, "b": float}, {"matmul.precision": ["highest", "high"]}, repeats=8, warmup=0)
    assert [(each.name, *each.settings.values()) for each in crossed] == [*itertools.product("ab", ["highest", "high"])]
    for given, words in [(int, "nothing to compare"), ({"a": int}, "nothing to compare"), ({"a": 1}, "go by name")]:
        with pytest.raises(gpudash.InvalidArgumentError, match=words):
            gpudash.compare(given)
