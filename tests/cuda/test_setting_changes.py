"""Changes to several settings at once, and those that belong to a thread."""

import json
import os
import sys
import threading
import types

import pytest

import gpudash
from gpudash import InvalidArgumentError, UnavailableError, settings
from gpudash.backend.torch import torch_access
from gpudash.sources.local import LocalSource
from tests.cuda.helpers import block, cuda_has_started, let_every_job_run, on_another_thread, part
from tests.cuda.test_settings import checkpointed_step
from tests.support import eventually, is_older, send


def test_reading_starts_nothing_and_leaves_the_environment_unread():
    import torch

    gpudash.start()
    repr(settings)
    settings["cudnn.benchmark"] = True
    let_every_job_run()
    assert not cuda_has_started()
    block(1)
    settings["cudnn.benchmark"] = False
    let_every_job_run()
    os.environ |= {"PYTORCH_TUNABLEOP_ENABLED": "1", "CUBLAS_WORKSPACE_CONFIG": ":4096:8"}
    assert torch.cuda.tunable.is_enabled()
    assert settings["matmul.cublas_workspace_bytes"] == (32 << 20 if torch.__version__ >= "2.13" else None)


def test_an_update_is_all_or_nothing():
    import torch

    before = dict(settings)
    with pytest.raises(gpudash.InvalidArgumentError):
        settings.update({"matmul.precision": "high", "debug.sync": "loud"})
    error, words = (
        (UnavailableError, "needs torch 2.10") if is_older("torch", "2.10") else (InvalidArgumentError, "only while")
    )
    with pytest.raises(error, match=words):
        settings.update(matmul_precision="high", matmul_allow_fp16_reduced_precision_reduction_split_k=False)
    assert not cuda_has_started()
    torch.backends.disable_global_flags()
    with pytest.raises(gpudash.UnavailableError, match=r"refused to set onednn\.enabled"):
        settings.update({"attention.flash": False, "debug.anomaly_detection": True, "onednn.enabled": False})
    assert dict(settings) == before
    with pytest.raises(gpudash.UnavailableError, match="nothing to undo"):
        settings.undo()


def test_a_copy_of_the_mapping_can_be_assigned_back():
    block(1)
    saved = dict(settings)
    settings.preset("debugging").apply()
    for key, value in saved.items():
        settings[key] = value
    assert dict(settings) == saved


@pytest.mark.before_torch
def test_override_restores_exactly_and_each_change_is_a_mark():
    gpudash.start()
    import torch

    torch.set_float32_matmul_precision("medium")
    cpu = types.SimpleNamespace(fp32_precision=None) if is_older("torch", "2.9") else torch.backends.mkldnn.matmul
    on_cpu = cpu.fp32_precision

    @settings.override({"cudnn.benchmark": True}, matmul_precision="highest")
    def evaluate():
        assert (torch.backends.cudnn.benchmark, torch.get_float32_matmul_precision()) == (True, "highest")
        raise ZeroDivisionError

    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            evaluate()
    assert (torch.get_float32_matmul_precision(), cpu.fp32_precision) == ("medium", on_cpu)
    marks = [mark.text for mark in gpudash.history().marks if "benchmark" in mark.text]
    assert marks == ["cudnn.benchmark = True", "cudnn.benchmark = False"] * 2


def test_a_preset_shows_its_changes_before_it_makes_them():
    before = dict(settings)
    plan = settings.preset("reproducible")
    assert "will raise" in repr(plan)
    assert dict(settings) == before
    plan.apply()
    assert dict(settings) == before | {change.key: change.after for change in plan} != before
    with settings.override(settings.preset("fastest")):
        assert settings["deterministic_algorithms"] == "off"
    settings.undo()
    assert dict(settings) == before


def test_a_pages_preset_waits_as_a_whole_and_is_undone_as_a_whole():
    block(1)
    source, before = LocalSource(), dict(settings)
    plan = {
        each["key"]: each["after"]
        for each in json.loads(send(source, {"do": "plan_settings", "preset": "reproducible"}))["items"]
    }
    send(source, {"do": "set_many", "values": plan, "confirmed": True})
    assert (dict(settings), part("setting/cudnn.deterministic").pending) == (before, True)
    checkpointed_step(lambda: None)
    assert dict(settings) == before | plan
    send(source, {"do": "undo_settings"})
    checkpointed_step(lambda: None)
    assert dict(settings) == before
    eventually(lambda: not part("setting_actions")["last_changes"])


def test_a_click_sets_a_thread_local_setting_on_the_main_thread():
    import torch  # noqa: F401

    source, elsewhere = LocalSource(), []

    def click():
        send(source, {"do": "set", "key": "cpu.flush_denormal", "value": True})
        elsewhere.append(settings["cpu.flush_denormal"])

    on_another_thread(click)
    eventually(lambda: part("setting/cpu.flush_denormal").value)
    assert (sys.float_info.min / 2, elsewhere) == (0, [False])


def test_an_assignment_waits_for_another_threads_compile():
    import torch

    thread = threading.Thread(target=lambda: settings.update(matmul_precision="high"))

    def backend(graph, _inputs):
        thread.start()
        thread.join(0.5)
        return graph

    torch.compile(lambda x: x + 1, backend=backend)(torch.ones(2))
    thread.join()
    assert (torch.get_float32_matmul_precision(), torch.backends.cuda.matmul.allow_tf32) == ("high", True)


@pytest.mark.parametrize(
    "command", [{"do": "undo_settings"}, {"do": "set", "key": "cudnn.deterministic", "value": False}]
)
def test_undo_or_cancel_withdraws_all_of_a_pending_request_and_nothing_else(command):
    block(1)
    settings["cudnn.benchmark"] = True
    source, before = LocalSource(), dict(settings)
    send(source, {"do": "set_many", "values": {"cudnn.deterministic": True, "cudnn.enabled": False}})
    send(source, command)
    checkpointed_step(lambda: None)
    assert dict(settings) == before


@pytest.mark.gpus(2)
def test_gpus_that_differ_are_said_to_and_are_put_back_one_by_one():
    import torch

    def fractions():
        return [round(torch.cuda.get_per_process_memory_fraction(index), 3) for index in (0, 1)]

    block(1, "cuda:0"), block(1, "cuda:1")
    torch.cuda.set_per_process_memory_fraction(0.5, 1)
    [described] = [each for each in settings.describe() if each.key == "allocator.memory_fraction"]
    assert "1 on cuda:0, 0.5 on cuda:1" in described.note
    assert "fraction(1.0, 0); torch.cuda.set_per_process_memory_fraction(0.5, 1)" in settings.export()
    settings["allocator.memory_fraction"] = 0.25
    settings.undo()
    assert fractions() == [1, 0.5]
    settings["allocator.memory_fraction"] = 0.5
    assert fractions() == [0.5, 0.5]


def test_an_override_restores_its_own_keys_from_what_was_really_there():
    import torch

    block(1)
    assert settings["allocator.max_split_size_mb"] == 0
    torch.cuda.memory._record_memory_history()
    torch_access.set_allocator_settings("max_split_size_mb:64")
    with settings.override(allocator_max_split_size_mb=128, matmul_precision="high"):
        torch.backends.cudnn.allow_tf32 = False
    assert torch.cuda.memory._snapshot()["allocator_settings"]["max_split_size"] == 64 << 20
    assert (torch.get_float32_matmul_precision(), torch.backends.cudnn.allow_tf32) == ("highest", False)
    with pytest.raises(gpudash.InvalidArgumentError, match="generator"):
        settings.override(cudnn_benchmark=True)(lambda: (yield))


@pytest.mark.since(torch="2.9")
def test_reset_mends_a_mixed_state_whose_values_are_the_defaults():
    import torch

    torch.backends.cudnn.rnn.fp32_precision = "ieee"
    settings.reset()
    assert torch.backends.cudnn.allow_tf32


@pytest.mark.environment(PYTORCH_CUDA_ALLOC_CONF="expandable_segments:true")
def test_a_malformed_allocator_variable_is_named():
    assert "takes only True and False" in gpudash.system().to_markdown()
    with pytest.raises(gpudash.UnavailableError, match="CUDA cannot start"):
        gpudash.system(start_cuda=True)


@pytest.mark.environment(PYTORCH_ALLOC_CONF="max_split_size_mb:64")
def test_the_newer_allocator_variable_counts_only_where_torch_reads_it():
    import torch  # noqa: F401

    foreseen = settings["allocator.max_split_size_mb"]
    block(1)
    assert foreseen == settings["allocator.max_split_size_mb"] == (0 if is_older("torch", "2.10") else 64)
    assert ("reads only PYTORCH_CUDA_ALLOC_CONF" in str(gpudash.system().warnings)) == is_older("torch", "2.10")


def test_either_tf32_setting_mends_the_old_flags_on_any_torch():
    import torch

    torch.set_float32_matmul_precision("medium")
    torch.backends.cuda.matmul.allow_tf32 = False
    for level, cudnn in (("high", False), ("highest", True), ("medium", True)):
        settings.update({"matmul.precision": level, "cudnn.allow_tf32": cudnn})
        assert (torch.get_float32_matmul_precision(), torch.backends.cudnn.allow_tf32) == (level, cudnn)
        assert torch.backends.cuda.matmul.allow_tf32 == (level != "highest")


def test_the_memory_fraction_can_be_set_before_the_gpu_is_used():
    import torch

    settings["allocator.memory_fraction"] = 0.5
    assert settings["allocator.memory_fraction"] == round(torch.cuda.get_per_process_memory_fraction(), 3) == 0.5
