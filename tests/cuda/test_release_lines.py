"""Each line that `holders()` offers must run, and free what it promises: alone, and after those before it."""

import collections
import functools
import gc
import sys
import types

import pytest

import gpudash
from tests.cuda.helpers import block, start_process_group, succeeds_in_a_fork
from tests.support import MIB

main = sys.modules["__main__"]


@pytest.fixture(autouse=True)
def _no_collections(unhurried_search):
    gc.disable()  # a line must not depend on a collection that happens to come
    yield
    gc.enable()


def library_class(name):
    module = sys.modules["library"] = types.ModuleType("library")
    module.__file__ = "/venv/lib/python3.11/site-packages/library.py"
    return type(name, (), {"__module__": "library"})


def linear():
    import torch

    return torch.nn.Linear(1024, 1024, bias=False, device="cuda")


def a_trainer():
    import torch

    main.model, trainer = linear(), library_class("Trainer")()
    main.model(torch.ones(2, 1024, device="cuda")).sum().backward()
    trainer.model, trainer.optimizer = main.model, torch.optim.Adam(main.model.parameters())
    trainer.optimizer.step()
    trainer.models, trainer.optimizers, main.trainer = [main.model], [trainer.optimizer], trainer
    return {"model": "del trainer, model", "trainer.optimizer": "trainer = None"}


def a_model_and_its_optimizer():
    import torch

    main.model = linear()
    main.model.weight.grad = torch.zeros_like(main.model.weight)
    main.parts = [1, torch.optim.Adam(main.model.parameters(), amsgrad=True)]
    main.parts[1].step()
    return {"parts[1]": "del parts[1:]", "model": "del parts[1:]; del model"}


def a_model_that_is_larger_than_its_optimizer():
    import torch

    main.model = linear()
    main.model.weight.grad = torch.zeros_like(main.model.weight)
    main.optimizer = torch.optim.SGD(main.model.parameters(), momentum=0.9)
    main.optimizer.step()
    return {"model": "optimizer = None; del model", "optimizer": "del optimizer"}


def a_list_and_its_last_item():
    main.losses = [block(12) for _ in range(9)]
    main.loss = main.losses[-1]
    return {"losses": "del losses, loss"}


def a_cached_method():
    """transformers#45412"""
    import torch

    class Net(torch.nn.Module):
        @functools.lru_cache  # noqa: B019
        def table(self):
            return 1

    main.Net, net = Net, Net()
    net.layer = linear()
    net.table()
    main.cached = functools.cache(block)
    main.cached(12)
    return {"Net.table": "import gc; Net.table.cache_clear(); gc.collect()", "cached": "cached.cache_clear()"}


def containers_on_modules():
    """opacus#176"""
    import torch

    main.model, main.seen = torch.nn.Sequential(linear(), linear()), []
    main.model.outputs, seen = [block(12)], main.seen
    main.model[1].last_input = block(14)
    main.model[0].register_forward_hook(lambda *_: seen.append(block(16)))
    main.model[0](torch.ones(1, 1024, device="cuda"))
    return {
        "model.outputs": "model.outputs.clear()",
        "model[1].last_input": "model[1].last_input = None",
        "seen[0]": None,
        "model": "del model",
    }


def odd_containers():
    main.queue, main.first = collections.deque([block(12), block(14)]), [block(16), "precious"]
    main.second, main.pair = main.first, (block(18), {"inner": block(20)})
    main.ring = types.SimpleNamespace(_hidden=block(22))
    main.ring.itself = main.ring
    library_class("Unused")
    sys.modules["library"].CACHE = block(24)
    return {
        "queue[0]": "queue[0] = None",
        "ring._hidden": "import gc; del ring; gc.collect()",
        "library.CACHE": "import library; del library.CACHE",
    }


def run_line(holder):
    import torch

    def allocated():
        return torch._C._cuda_memoryStats(0)["allocated_bytes"]["all"]["current"]  # the public call gives 0 in a fork

    before = allocated()
    exec(holder.release, vars(main))
    return before - allocated()


@pytest.mark.simulator  # where a forked child can go on using CUDA
@pytest.mark.parametrize(
    "make",
    [
        a_trainer,
        a_model_and_its_optimizer,
        a_model_that_is_larger_than_its_optimizer,
        a_list_and_its_last_item,
        a_cached_method,
        containers_on_modules,
        odd_containers,
    ],
)
def test_every_line_runs_and_frees_what_it_promises(make):
    import torch

    vars(main).pop("gc", None)
    expected = make()
    gc.collect()
    found = gpudash.holders()
    lines = {each.name: each.release for each in found}
    assert {name: line and lines.get(name) for name, line in expected.items()} == expected, found
    assert expected.keys() <= lines.keys()

    def frees_enough(holder):
        assert run_line(holder) >= holder.size_bytes

    named = [each for each in found if each.kind != "workspace"]  # gpudash calls no CUDA in a fork
    assert [each.name for each in named if not succeeds_in_a_fork(functools.partial(frees_enough, each))] == []
    assert sum(map(run_line, found)) == sum(each.size_bytes for each in found)
    assert torch.cuda.memory_allocated() == 0


def test_an_exception_being_handled_is_named_and_gets_no_line():
    """pytorch#27600"""

    def attempt():
        big = block(500)
        raise ValueError(big.shape)

    try:
        attempt()
    except ValueError:
        [holder] = gpudash.holders()
    assert (holder.name, holder.size_bytes, holder.release) == (
        "exception being handled: big in attempt()",
        500 * MIB,
        None,
    )
    assert "Retry after the block" in holder.note


def test_what_only_cpp_holds_is_told_by_its_size():
    """anemoi-core#134"""
    import torch

    start_process_group()
    main.model = torch.nn.Sequential(*(torch.nn.Linear(2048, 2048, bias=False, device="cuda") for _ in range(8)))
    with torch.no_grad(), torch.autocast("cuda", torch.bfloat16):
        main.model(torch.ones(1, 2048, device="cuda"))
        found = {each.name: each for each in gpudash.holders()}
        assert run_line(found["probable autocast cache"]) == found["probable autocast cache"].size_bytes == 64 * MIB
    main.wrapped = torch.nn.parallel.DistributedDataParallel(main.model)
    assert {each.name: each.size_bytes for each in gpudash.holders()}["DDP's gradient buckets"] == 128 * MIB


def test_thousands_of_names_for_one_list_are_counted_once(monkeypatch):
    from gpudash.holdings.reach import Reach

    walks, walk = [], Reach._walk
    monkeypatch.setattr(Reach, "_walk", lambda *arguments: walks.append(1) or walk(*arguments))
    shared = [block(1) for _ in range(100)]
    vars(main).update({f"name{number}": [shared] if number % 2 else shared for number in range(3000)})
    del shared
    found = gpudash.holders()
    assert ([(each.size_bytes // MIB, len(each.shared_with)) for each in found], len(walks)) == ([(100, 2999)], 1)
    assert max(map(len, repr(found).splitlines())) <= 120


def test_a_search_that_is_cut_short_keeps_what_it_has_found_and_promises_nothing(monkeypatch):
    from gpudash.holdings.heap import Deadline
    from gpudash.holdings.reach import Reach

    read, read_one = [], Reach._read
    monkeypatch.setattr(Reach, "_read", lambda *arguments: read.append(1) or read_one(*arguments))
    monkeypatch.setattr(Deadline, "has_passed", property(lambda _: len(read) > 1000))
    main.objects = [types.SimpleNamespace(tensor=block(1)) for _ in range(3000)]
    main.large = block(100)
    found = gpudash.holders()
    sizes = {each.name: each.size_bytes // MIB for each in found}
    assert (sizes["large"], sizes["objects"] + sizes["unattributed"], sizes["objects"] > 0) == (100, 3000, True)
    assert ({each.release for each in found}, "some names are missing" in found.note) == ({None}, True)
