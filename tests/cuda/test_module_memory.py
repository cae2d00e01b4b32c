"""Memory by module, against arithmetic and against torch's own tracker."""

import functools
import gc
import threading

import pytest

import gpudash
from tests.support import MIB


def mlp(blocks=4):
    """A block has 32 MiB of weights."""
    from torch import nn

    def block():
        return nn.Sequential(nn.Linear(1024, 4096, bias=False), nn.GELU(), nn.Linear(4096, 1024, bias=False))

    return nn.Sequential(*(block().to("meta").to_empty(device="cuda") for _ in range(blocks)))


def train(model, optimizer, *, passes=1, forward=None):
    """The input has 1 MiB."""
    import torch

    for _ in range(passes):
        (forward or model)(torch.empty(256, 1024, device="cuda")).square().sum().backward()
    optimizer.step()
    optimizer.zero_grad()


def measure(model, **options):
    import torch

    return gpudash.module_memory(
        model, functools.partial(train, model, torch.optim.Adam(model.parameters()), **options)
    )


def mib(row):
    return [size / MIB for size in (row.parameter_bytes, row.gradient_bytes, row.optimizer_bytes, row.activation_bytes)]


def hooks_left(model):
    import torch
    from torch.nn.modules import module
    from torch.optim.optimizer import _global_optimizer_post_hooks

    torch.func.grad(torch.sum)(torch.ones(1))  # which raises under saved-tensor hooks
    tables = [module._global_forward_hooks, module._global_forward_pre_hooks, _global_optimizer_post_hooks]
    return [each for each in (*tables, *(weight._post_accumulate_grad_hooks for weight in model.parameters())) if each]


def test_each_module_has_what_arithmetic_says():
    model = mlp()
    model[0][0].requires_grad_(False)
    model[3][2].weight = model[2][2].weight
    found = measure(model, passes=2)
    assert [row.name for row in found] == [name for name, _ in model.named_modules()]
    assert {name: mib(found[name]) for name in ("0.0", "1.0", "1.1", "1.2", "1", "3.2", "")} == {
        "0.0": [16, 0, 0, 0],
        "1.0": [16, 16, 32, 1],
        "1.1": [0, 0, 0, 4],
        "1.2": [16, 16, 32, 4],
        "1": [32, 32, 64, 9],
        "3.2": [0, 0, 0, 4],
        "": [112, 96, 192, 31],
    }
    assert found.note == "Another 1.0 MiB was saved outside the model, as by the loss."
    assert hooks_left(model) == []


@pytest.mark.since(torch="2.10")
def test_it_agrees_with_torchs_tracker():
    import torch
    from torch.distributed._tools.mem_tracker import MemTracker, _MemRefType, _ModState

    from tests.cuda.models import LanguageModel, on_gpu, tokens

    model, inputs, tracker = on_gpu(LanguageModel), tokens(8, 256), MemTracker()
    optimizer = torch.optim.AdamW(model.parameters())

    def step():
        model(inputs).sum().backward()
        optimizer.step()

    ours = gpudash.module_memory(model, step)
    tracker.track_external(model, optimizer)
    with tracker:
        step()
    [theirs] = (each for device, each in tracker.get_tracker_snapshot().items() if device.type == "cuda")
    kinds = (_MemRefType.PARAM, _MemRefType.GRAD, _MemRefType.OPT)
    assert mib(ours[""])[:3] == pytest.approx([theirs[kind] / MIB for kind in kinds], rel=0.001)
    # The tracker counts what a call leaves alive: its output in place of its input, which is as large.
    snapshots = tracker.memory_tracking[model.blocks[2]].snapshots
    before, after = (
        snapshots[state][-1][inputs.device][_MemRefType.ACT] for state in (_ModState.PRE_FW, _ModState.POST_FW)
    )
    assert ours["blocks.2"].activation_bytes == pytest.approx(after - before, rel=0.001)


def test_repeated_blocks_are_folded_in_the_tree_and_the_plot():
    model = mlp(6)
    model[0].requires_grad_(False)
    found = measure(model)
    lines = [" ".join(line.split()) for line in repr(found).splitlines()[2:-2]]
    assert lines[1:] == [
        "· 0 (Sequential) 32.0 MiB - - -",
        "· · 0, 2 (2 x Linear) 32.0 MiB - - -",
        "· 1-5 (5 x Sequential) 160.0 MiB 160.0 MiB 320.0 MiB 45.0 MiB",
        "· · 0 (Linear) 80.0 MiB 80.0 MiB 160.0 MiB 5.0 MiB",
        "· · 1 (GELU) - - - 20.0 MiB",
        "· · 2 (Linear) 80.0 MiB 80.0 MiB 160.0 MiB 20.0 MiB",
    ]
    assert "5 x Sequential" in found._repr_html_()
    assert {bars.name: bars.x[0] for bars in found.plot().data}["activations"] == 45


def test_checkpointing_and_autocast_show_in_the_activations():
    import torch
    from torch.utils.checkpoint import checkpoint

    model = mlp()

    def checkpointed(x):
        for block in model:
            x = checkpoint(block, x, use_reentrant=False)
        return x

    found = measure(model, forward=checkpointed)
    assert (mib(found[""])[3], found.note) == (0, "Another 5.0 MiB was saved outside the model, as by the loss.")
    found = measure(model, forward=torch.autocast("cuda", torch.bfloat16)(model))
    assert mib(found["1"])[3] == 4.5 + 16  # with a half-precision copy of each weight


def test_a_step_that_raises_leaves_nothing_and_a_change_in_place_is_still_caught():
    import torch

    model = mlp(1)

    def step():
        inputs = torch.empty(256, 1024, device="cuda")
        outputs = model(inputs)
        inputs.add_(1)
        outputs.sum().backward()

    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        gpudash.module_memory(model, step)
    gc.collect()
    assert (hooks_left(model), {each.name for each in gpudash.holders() if each.kind != "workspace"}) == (
        [],
        {"model in test_a_step_that_raises_leaves_nothing_and_a_change_in_place_is_still_caught()"},
    )
    for arguments in ((None, step), (model, None)):
        with pytest.raises(gpudash.InvalidArgumentError):
            gpudash.module_memory(*arguments)


def test_a_compiled_model_is_run_eagerly_and_not_compiled_again():
    import torch

    graphs = []
    model = torch.compile(mlp(2), backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True)
    train(model, torch.optim.SGD(model.parameters()))
    with (
        pytest.warns(UserWarning, match="global hooks")
        if hasattr(torch.nn.modules.module, "_has_any_global_hook")
        else torch.enable_grad()
    ):
        found = measure(model)
    assert (mib(found["_orig_mod.1"]), len(graphs), "run eagerly" in found.note) == ([32, 32, 64, 9], 1, True)
    with pytest.raises(gpudash.UnavailableError, match="compile again"):
        gpudash.next_step_module_memory()


@pytest.mark.since(torch="2.8")
def test_the_next_step_of_a_running_loop_gives_the_same_and_torch_func_still_works():
    import torch

    model, results = mlp(), []
    optimizer = torch.optim.Adam(model.parameters())

    def ask_while_training():
        asker = threading.Thread(target=lambda: results.append(gpudash.next_step_module_memory(timeout_seconds=500)))
        asker.start()
        while asker.is_alive():
            train(model, optimizer)

    ask_while_training()
    assert results == [measure(model)]
    model[1].register_forward_pre_hook(lambda *_: [torch.func.grad(torch.sum)(torch.ones(1)), None][1])
    ask_while_training()
    assert "Some activations are missing" in results[1].note
    with pytest.raises(gpudash.UnavailableError, match="No whole optimizer step"):
        gpudash.next_step_module_memory(timeout_seconds=0.1)
    assert hooks_left(model) == []


def test_a_lazy_module_is_measured_with_the_weights_that_its_first_call_makes():
    import torch

    model = torch.nn.Sequential(*(torch.nn.LazyLinear(1024, bias=False, device="cuda") for _ in range(2)))

    def step():
        model(torch.empty(256, 1024, device="cuda")).sum().backward()
        model.zero_grad()

    assert (mib(gpudash.module_memory(model, step)["1"]), hooks_left(model)) == ([4, 4, 0, 1], [])


def test_a_weight_that_is_swapped_out_after_its_use_is_not_kept():
    import torch

    model, freed = torch.nn.LayerNorm(1 << 20, device="cuda"), []

    def step():
        _outputs, before = model(torch.empty(1, 1 << 20, device="cuda")), torch.cuda.memory_allocated()
        model.weight.data = torch.empty(0, device="cuda")  # as sharding does
        freed.append(before - torch.cuda.memory_allocated())

    gpudash.module_memory(model, step)
    assert freed == [4 * MIB]
