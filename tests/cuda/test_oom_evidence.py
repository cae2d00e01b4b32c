"""What an OOM's report says filled the GPU, where it failed, and what was switched on."""

import copy
import sys
import types

import pytest

import gpudash
from tests.cuda.helpers import block, start_process_group
from tests.cuda.oom_helpers import layers, mib, report_of, rows
from tests.support import MIB

pytestmark = [pytest.mark.simulator(CUDASIM_MEMORY_MIB=2048), pytest.mark.usefixtures("unhurried_search")]


def test_tied_and_frozen_weights_and_a_scaler_count_as_arithmetic_says():
    import torch

    model, scaler = layers(6), torch.amp.GradScaler()
    model[5].weight = model[4].weight
    model[0].requires_grad_(False)
    trainer = types.SimpleNamespace(optimizers=[torch.optim.Adam(model.parameters())])
    first = report_of(model, rows(500))
    assert (first.phase, first.module, first.in_force.optimizer) == ("forward", "2", "Adam (foreach)")
    assert (mib(first.bytes_by_use), mib(first.bytes_to_come)) == (
        {"parameters": 80, "activations": 1500},
        {"gradients": 64, "state": 128},
    )
    torch.cuda.empty_cache()
    scaler.scale(model(rows(1)).sum()).backward()
    scaler.step(trainer.optimizers[0])
    second = report_of(model, rows(400))
    assert mib(second.bytes_by_use) == {"parameters": 80, "gradients": 64, "state": 128, "activations": 1200}
    assert second.bytes_to_come == {}
    assert sum(second.bytes_by_use.values()) == sum(
        second.breakdown[name].size_bytes for name in ("tensors", "rounding")
    )


@pytest.mark.parametrize("as_views", [False, True])
def test_ddps_buckets_are_gradients(as_views):
    import torch

    start_process_group()
    model = torch.nn.parallel.DistributedDataParallel(layers(4), gradient_as_bucket_view=as_views)
    for _ in range(2):
        model(rows(1)).sum().backward()
    report = report_of(model, rows(400))
    assert (report.module, mib(report.bytes_by_use)) == (
        "module.2",
        {"parameters": 64, "gradients": 64 if as_views else 128, "activations": 1200},
    )


@pytest.mark.since(torch="2.10")  # an older FSDP needs NCCL even on one GPU
def test_dtensors_count_as_their_local_shards():
    import torch
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    start_process_group()
    main = sys.modules["__main__"]
    main.model = fully_shard(layers(4), mesh=init_device_mesh("cuda", (1,)))
    main.optimizer = torch.optim.AdamW(main.model.parameters())
    main.model(rows(1)).sum().backward()
    main.optimizer.step()
    held = {each.name: mib(each.bytes_by_use) for each in gpudash.holders()}
    assert (held["model"], held["optimizer"]) == ({"parameters": 64, "gradients": 64}, {"state": 128})
    assert mib(report_of(block, 1600).bytes_by_use) == {"parameters": 64, "gradients": 64, "state": 128}


def test_backward_names_the_module_and_reads_the_forward_pass_from_the_graph():
    import torch
    from torch.utils.checkpoint import checkpoint

    model = layers(2)
    with torch.autocast("cuda", torch.bfloat16):
        outputs = model[1](checkpoint(model[0], rows(64), use_reentrant=False))
    gradient = torch.empty_like(outputs)
    torch.cuda.empty_cache()
    _filler = block(torch.cuda.mem_get_info()[0] // MIB - 12)
    report = report_of(outputs.backward, gradient)
    assert (report.phase, report.module, report.in_force.autocast, report.in_force.checkpointing) == (
        "backward",
        "1",
        True,
        True,
    )


def test_a_librarys_frame_stands_beside_the_users_line():
    library = {"__name__": "trainer.loop"}
    code = "def train(model, batch):\n    return step(model, batch)\ndef step(model, batch):\n    return model(batch)"
    exec(compile(code, "/venv/lib/python3.11/site-packages/trainer/loop.py", "exec"), library)
    with gpudash.record_allocations():
        report = report_of(lambda: library["train"](layers(4), rows(500)))
    assert (report.line.partition(":")[0], report.library_line) == ("test_oom_evidence.py", "trainer/loop.py:4 step")
    assert report.snapshot().call_sites()[0].site.endswith("<lambda> > trainer/loop.py:4 step")


def test_a_gpu_that_is_simply_full_is_not_called_fragmented():
    import torch

    _kept = block(800), block(2)
    report = report_of(block, torch.cuda.mem_get_info()[0] // MIB + 4)
    assert (report.cause, report.pins, report.growth, report.phase) == ("capacity", (), None, None)


def test_growth_has_its_rate_and_a_dataset_that_was_loaded_once_is_none():
    import torch

    def concatenate():
        predictions = rows(8)
        while True:
            logits = rows(8)
            predictions = torch.cat([predictions, logits])

    def train(model):
        batches = [rows(40) for _ in range(30)]
        for batch in batches:
            model(batch).sum().backward()

    report = report_of(concatenate)
    assert (report.cause, report.growth.name, report.growth.per_step_bytes) == (
        "capacity",
        "predictions in concatenate()",
        8 * MIB,
    )
    torch.cuda.empty_cache()
    report = report_of(train, layers(8))
    assert (report.growth, report.advice[0].changes) == (None, {"move_to_cpu": "batches in train()"})


def test_outputs_that_are_alive_in_the_step_are_worth_dropping_or_shrinking():
    import torch

    model = layers(20)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    model(rows(1)).sum().backward()
    logits = model[0](rows(1)).repeat(500, 1)
    logits.sum().backward()
    report = report_of(optimizer.step)
    advice = {key: each for each in report.advice for key in each.changes}
    assert (report.phase, advice["delete_outputs"].saves_bytes // MIB, "fused" in advice) == ("optimizer", 500, False)
    assert "batch_size" in advice


def test_a_snapshot_of_an_oversized_request_gives_the_same_advice():
    report = report_of(block, 3000)
    assert report.snapshot().ooms()[0].advice == report.advice


def test_a_square_feature_map_is_not_attention():
    import torch

    model = torch.nn.Sequential(
        *(torch.nn.Sequential(torch.nn.BatchNorm2d(64), torch.nn.ReLU()) for _ in range(4))
    ).cuda()
    torch.backends.cudnn.enabled = False
    report = report_of(lambda: model(torch.empty(32, 64, 224, 224, device="cuda")).sum().backward())
    assert (report.in_force.attention, report.advice[0].changes["batch_size"] < 32) == (None, True)


def advised(report):
    return {key for each in report.advice for key in each.changes}


def test_a_buffer_that_is_filled_and_losses_that_have_had_their_backward_pass_are_not_growth():
    import torch

    def fill(model):
        results = rows(1400)
        with torch.no_grad():
            for start in range(0, len(results), 128 * 100):
                outputs = model(batch := rows(100))
                results[start : start + len(batch)] = outputs

    def train(model):
        losses = []
        for size in (*[1] * 9, 500):
            loss = model(rows(size)).sum()
            loss.backward()
            losses.append(loss)

    assert report_of(fill, layers(4)).growth is None
    torch.cuda.empty_cache()
    report = report_of(train, layers(4))
    assert (report.growth, "batch_size" in report.advice[0].changes) == (None, True)


def test_a_chain_of_graphs_that_waits_for_one_backward_pass_is_growth():
    def train(model):
        state = rows(100)
        for _ in range(30):
            state = model(state)
        state.sum().backward()

    report = report_of(train, layers(1))
    assert (report.growth.name, advised(report)) == ("state in train()", {"backward_in_loop"})


def test_with_a_teacher_the_report_names_it_counts_no_gradients_for_it_and_promises_nothing():
    import torch

    def train(teacher, student):
        optimizer = torch.optim.SGD(student.parameters())
        target = teacher(rows(300)).detach()
        (student(rows(300)) - target).sum().backward()
        optimizer.step()

    report = report_of(train, layers(8), layers(1))
    assert ({each.is_enough for each in report.advice}, mib(report.bytes_to_come)) == ({None}, {"gradients": 16})
    assert ("of teacher" in report.place, "A whole step" in report.explanation) == (True, False)


def test_validating_before_or_between_the_epochs_is_not_training():
    def run(model):
        for _ in range(2):
            for _ in range(2):
                model(rows(200))
            for _ in range(2):
                model(rows(1)).sum().backward()

    assert report_of(run, layers(10)).advice[0].changes == {"no_grad": True}


def store_error(function, *arguments):
    try:
        function(*arguments)
    except ZeroDivisionError as error:
        sys.last_value = error.with_traceback(error.__traceback__.tb_next)


def test_an_earlier_error_is_blamed_for_what_it_alone_holds():
    def plot(images):
        results = types.SimpleNamespace(outputs=[block(10) for _ in range(50)])
        return images, results, 1 / 0

    def fail():
        try:
            block(1000)
        except RuntimeError as error:
            sys.last_value = error.with_traceback(error.__traceback__.tb_next)  # as at the end of a cell

    main = sys.modules["__main__"]
    main.dataset = types.SimpleNamespace(images=block(700))
    gpudash.start()
    store_error(plot, main.dataset.images)
    fail()
    holders = {each.name: each.size_bytes // MIB for each in gpudash.last_oom().holders}
    assert holders == {"dataset.images": 700, "stored traceback": 500}


def test_advice_that_an_older_release_pickled_has_no_changes():
    report = report_of(block, 3000)
    del vars(report.advice[0])["changes"]
    assert copy.copy(report.advice[0]).to_dict()["changes"] == {}


def test_weights_that_a_loader_still_holds_are_counted_once_and_are_not_the_users_to_move():
    import torch

    library = {"__name__": "hub"}
    code = "def from_pretrained(model, read):\n    loaded = []\n    for _ in model:\n        loaded.append(read())"
    exec(compile(code, "/venv/lib/python3.11/site-packages/hub.py", "exec"), library)
    model = torch.nn.Sequential(*(torch.nn.Linear(2048, 2048, bias=False, device="meta") for _ in range(110)))
    report = report_of(library["from_pretrained"], model, lambda: rows(16))
    assert report.bytes_by_use["parameters"] + report.bytes_to_come["parameters"] == 110 * 16 * MIB
    assert (report.bytes_by_use["parameters"] > 1500 * MIB, advised(report)) == (True, {"dtype"})


def test_a_gradient_for_the_input_alone_is_not_training():
    import torch

    def saliency(model, inputs):
        return torch.autograd.grad(model(inputs).sum(), inputs)

    report = report_of(saliency, layers(8).eval(), rows(300).requires_grad_())
    assert (report.bytes_to_come, set(report.advice[0].changes)) == ({}, {"batch_size"})


@pytest.mark.since(transformers="5")
@pytest.mark.environment(USE_HUB_KERNELS="NO")
def test_the_kv_cache_still_to_come_goes_by_the_layers_that_have_theirs():
    from tests.cuda.models import gpt2, tokens

    model = gpt2(n_layer=8, n_embd=512, vocab_size=512).eval()
    report = report_of(lambda: model.generate(tokens(96, 500), max_length=512, do_sample=False, pad_token_id=1))
    whole = 8 * 2 * 96 * 512 * 512 * 4
    assert 0 < report.bytes_by_use["kv_cache"] < whole / 2
    assert report.bytes_by_use["kv_cache"] + report.bytes_to_come["kv_cache"] == pytest.approx(whole, rel=0.001)
