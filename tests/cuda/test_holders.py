import collections
import gc
import signal
import sys
import threading
import types
import weakref

import pytest

import gpudash
from tests.cuda.helpers import block
from tests.support import MIB, eventually, is_older

main = sys.modules["__main__"]

pytestmark = pytest.mark.usefixtures("unhurried_search")


def listed():
    """By name. They must add up."""
    import torch

    found = gpudash.holders()
    assert sum(each.size_bytes for each in found) == torch.cuda.memory_allocated()
    assert [each.size_bytes for each in found] == sorted((each.size_bytes for each in found), reverse=True)
    return {each.name: each for each in found}


def mib_by_name():
    return {name: each.size_bytes / MIB for name, each in listed().items() if each.kind != "workspace"}


def test_a_model_and_its_optimizer():
    import torch

    main.model = torch.nn.Sequential(torch.nn.Linear(1024, 1024, bias=False)).cuda()
    main.model.register_buffer("table", block(2))
    main.optimizer = torch.optim.Adam(main.model.parameters())
    main.model(torch.ones(2, 1024, device="cuda")).sum().backward()
    main.optimizer.step()
    model, optimizer = listed()["model"], listed()["optimizer"]
    assert model.bytes_by_use == {"parameters": 4 * MIB, "gradients": 4 * MIB, "buffers": 2 * MIB}
    assert (model.shared_with, model.shared_bytes) == (("optimizer",), 8 * MIB)
    assert optimizer.bytes_by_use == {"state": 8 * MIB}
    before = torch.cuda.memory_allocated()
    exec(model.release, vars(main))
    gc.collect()
    assert before - torch.cuda.memory_allocated() == 18 * MIB


def test_names_are_those_that_the_user_would_type():
    class Slotted:
        __slots__ = ("unset", "weight")

    main.batches = [None, None, None, block(12)]
    main.trainer = types.SimpleNamespace(cache={"x": block(14)}, part=Slotted(), steps=3)
    main.trainer.part.weight, main.trainer.cache["owner"] = block(16), main.trainer
    main.many = collections.deque(block(1) for _ in range(30))
    main.pair = (block(18), 1)
    main.by_object = {object(): block(20)}
    sys.modules["library"] = types.ModuleType("library")
    sys.modules["library"].CACHE = block(22)
    local = block(24)
    assert mib_by_name() == {
        "batches[3]": 12,
        'trainer.cache["x"]': 14,
        "trainer.part.weight": 16,
        "many": 30,
        "pair[0]": 18,
        "by_object": 20,
        "library.CACHE": 22,
        "local in test_names_are_those_that_the_user_would_type()": local.numel() / MIB,
    }
    assert (listed()["pair[0]"].release, listed()["batches[3]"].release) == ("del pair", "del batches[3]")


def test_a_storage_counts_once_and_a_small_view_is_flagged():
    import torch

    main.first = main.second = block(12)
    main.head = block(400)[:10]
    main.sparse = torch.sparse_coo_tensor(
        torch.zeros(1, MIB // 8, dtype=torch.long, device="cuda"), block(1)[: MIB // 8], (4,), check_invariants=False
    )
    main.storage = block(14).untyped_storage()
    assert mib_by_name() == {"first": 12, "head": 400, "sparse": 2, "storage": 14}
    assert (listed()["first"].shared_with, listed()["first"].release) == (("second",), "del first, second")
    assert listed()["head"].note.startswith("A view of 10 B keeps 400.0 MiB alive")
    assert listed()["first"].note is None


def test_a_cycle_is_named_and_left_uncollected_and_the_rest_is_unattributed():
    import torch

    class Node:
        pass

    gc.disable()
    node = Node()
    node.itself, node.tensor = node, block(12)
    del node
    raw = torch.cuda.caching_allocator_alloc(14 * MIB)
    assert mib_by_name() == {"reference cycle (Node)": 12, "unattributed": 14}
    assert not gc.isenabled()
    gc.collect()
    torch.cuda.caching_allocator_delete(raw)
    assert listed() == {}


def test_graphs_are_read_without_unpacking():
    import torch
    from torch.utils.checkpoint import checkpoint

    calls, weight = [], torch.ones(3 * MIB, device="cuda", requires_grad=True)

    def forward(tensor):
        calls.append("forward")
        return tensor.sin().cos()

    class Custom(torch.autograd.Function):
        @staticmethod
        def forward(ctx, tensor):
            ctx.save_for_backward(tensor)
            ctx.scratch = block(20)
            return tensor.sum()

    main.weight = weight
    main.modern = checkpoint(forward, weight * 2, use_reentrant=False).sum()
    main.reentrant = checkpoint(forward, weight * 2, use_reentrant=True).sum()
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: [tensor.detach()], lambda _: calls.append("unpack")):
        main.hooked = (weight * 2).sin().sum()
    main.custom = Custom.apply(weight * 2)
    main.on_cpu = (weight * 2).sin().sum().cpu()
    in_graphs = {name: each.bytes_by_use.get("autograd graph", 0) / MIB for name, each in listed().items()}
    if is_older("torch", "2.10"):
        assert listed()["unattributed"].size_bytes == 5 * 12 * MIB
        assert "it needs torch 2.10 or newer" in gpudash.holders().note
    else:
        assert in_graphs == {"weight": 0, "modern": 12, "reentrant": 12, "hooked": 12, "custom": 32, "on_cpu": 12}
    assert calls == ["forward"] * 2


def test_no_code_of_the_users_runs_and_nothing_is_kept_or_allocated():
    import torch

    calls = []

    def tell(*_, **__):
        calls.append(sys._getframe(1).f_code.co_name)
        raise AssertionError

    hooks = ("__getattr__", "__getattribute__", "__repr__", "__iter__", "__len__", "__eq__", "__hash__", "__bool__")
    meta = type(
        "Meta", (type,), dict.fromkeys(("__eq__", "__hash__", "__getattr__", "__repr__", "__subclasscheck__"), tell)
    )
    spying = dict.fromkeys(hooks, tell) | {"__class__": property(tell), "items": tell, "values": tell}
    main.listy, main.dicty = meta("Listy", (list,), spying)([block(12)]), meta("Dicty", (dict,), spying)(a=block(14))
    main.plain = meta("Plain", (), spying | {"__dict__": property(tell)})()
    object.__setattr__(main.plain, "inner", block(16))
    main.keyed = {type("Key", (), {"__repr__": tell})(): block(18)}
    subclass = type("Subclass", (torch.Tensor,), {"__torch_function__": classmethod(tell), "grad": property(tell)})
    main.special = block(20).as_subclass(subclass)
    main.original = block(22)
    main.lazy = main.original._lazy_clone()
    local = block(24)
    watched, allocations = weakref.ref(local), torch.cuda.memory_stats()["allocation.all.allocated"]
    gc.disable()
    assert sorted(mib_by_name().values()) == [12, 14, 16, 18, 20, 22, 24]
    assert "unattributed" not in listed()
    del local, main.listy
    assert (calls, watched(), torch.cuda.memory_allocated()) == ([], None, 90 * MIB)
    assert torch.cuda.memory_stats()["allocation.all.allocated"] == allocations


def test_a_running_loop_is_held_still_so_that_the_search_adds_nothing_to_its_peak():
    import torch

    found = []
    searcher = threading.Thread(target=lambda: found.extend(gpudash.holders(0) for _ in range(3)))
    for _ in range(2):  # reaches the loop's own peak, since the searches may hold it before its first step
        kept = block(100)
    searcher.start()
    while searcher.is_alive():
        kept = block(100)
    assert torch.cuda.max_memory_allocated() == 2 * kept.numel()
    assert all(any(each.name.startswith("kept in") for each in holders) for holders in found)


def test_ctrl_c_reaches_a_main_thread_that_is_being_held():
    import _thread

    from gpudash.backend.python import main_thread

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts with it ignored

    def hold_and_interrupt():
        with main_thread.paused():
            _thread.interrupt_main()

    with pytest.raises(KeyboardInterrupt):  # noqa: PT012
        threading.Thread(target=hold_and_interrupt).start()
        eventually(bool, seconds=5)


def test_workspaces_are_released_only_on_the_main_thread_and_with_no_graph():
    import torch

    ones = torch.ones(64, 64, device="cuda")
    ones @ ones
    refusals = []

    def release():
        try:
            gpudash.release_cublas_workspaces()
        except gpudash.UnavailableError as error:
            refusals.append(str(error))

    (thread := threading.Thread(target=release)).start()
    thread.join()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        ones + 1
    release()
    del graph
    release()
    assert [
        words in text for words, text in zip(("is running", "graph is alive", "private pool"), refusals, strict=True)
    ] == [True] * 3
    torch.cuda.empty_cache()
    assert listed()["probable cuBLAS workspace"].size_bytes == gpudash.release_cublas_workspaces() > 0


@pytest.mark.environment(PYTORCH_CUDA_ALLOC_CONF="backend:cudaMallocAsync")
def test_without_snapshots_it_goes_by_storages_and_counters():
    main.tensor = block(12)
    assert mib_by_name() == {"tensor": 12}
    parts = gpudash.breakdown()
    assert (parts["tensors"].size_bytes, parts["cached, pinned"].basis) == (12 * MIB, "unknown")


def test_a_search_that_runs_out_of_time_says_so_and_still_adds_up(monkeypatch):
    monkeypatch.setattr("gpudash.holdings.scan._LONGEST_SECONDS", 0)
    main.tensor = block(12)
    assert mib_by_name() == {"unattributed": 12}
    assert gpudash.holders().note == "The search stopped after 0 s, so some names are missing."


def test_other_threads_searches_and_debuggers_come_to_no_harm():
    errors, done, pair = [], threading.Event(), (block(12), 1)

    def build_tuples():
        while not done.is_set():
            try:
                tuple(number for number in range(5000))
            except SystemError as error:
                errors.append(error)

    threads = [threading.Thread(target=build_tuples), threading.Thread(target=gpudash.holders, args=[0])]
    for thread in threads:
        thread.start()
    found = [gpudash.holders() for _ in range(3)]
    done.set()
    assert (errors, {each.name[:7] for holders in found for each in holders}) == ([], {"pair[0]"})

    def trace(frame, event, _):
        if frame.f_code.co_name == "traced" and event == "line":
            gpudash.holders()
        return trace

    def traced(tensor):
        return tensor.numel()

    sys.settrace(trace)
    size = traced(pair[0])
    sys.settrace(None)
    assert size == 12 * MIB


def test_the_release_line_deletes_an_aliased_item_once():
    main.first = main.second = [block(12), "precious"]
    exec(listed()["first[0]"].release, vars(main))
    assert (main.first, listed()) == ([None, "precious"], {})


def test_the_locals_of_a_librarys_function_are_named_whole_and_get_no_line():
    library = {"__name__": "trainer.loop", "block": block, "gpudash": gpudash}
    code = "def fit(batch):\n    first, rest = block(4), [block(6), block(8)]\n    return gpudash.holders()"
    exec(compile(code, "/venv/lib/python3.11/site-packages/trainer/loop.py", "exec"), library)
    mine = block(2)
    found = [(each.name, each.size_bytes // MIB, each.release) for each in library["fit"](mine)]
    assert found[:2] == [("rest in fit() of trainer", 14, None), ("first in fit() of trainer", 4, None)]
    assert found[2][0].startswith("mine in ")
