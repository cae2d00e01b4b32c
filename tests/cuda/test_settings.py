import random
import threading

import pytest

import gpudash
from gpudash.sources.local import LocalSource
from tests.cuda.helpers import block, part
from tests.support import eventually, is_older, send

IN_TORCH = {
    "cudnn.enabled": "torch.backends.cudnn.enabled",
    "cudnn.benchmark": "torch.backends.cudnn.benchmark",
    "cudnn.benchmark_limit": "torch.backends.cudnn.benchmark_limit",
    "cudnn.deterministic": "torch.backends.cudnn.deterministic",
    "cudnn.allow_tf32": "torch.backends.cudnn.allow_tf32",
    "matmul.precision": "torch.get_float32_matmul_precision()",
    "matmul.allow_fp16_reduced_precision_reduction": "matmul.allow_fp16_reduced_precision_reduction",
    "matmul.allow_bf16_reduced_precision_reduction": "matmul.allow_bf16_reduced_precision_reduction",
    "attention.flash": "torch.backends.cuda.flash_sdp_enabled()",
    "attention.mem_efficient": "torch.backends.cuda.mem_efficient_sdp_enabled()",
    "attention.cudnn": "torch.backends.cuda.cudnn_sdp_enabled()",
    "attention.math": "torch.backends.cuda.math_sdp_enabled()",
    "deterministic_algorithms": "('off', 'warn', 'error')[torch.get_deterministic_debug_mode()]",
    "allocator.expandable_segments": "allocator['expandable_segments']",
    "allocator.max_split_size_mb": "max(0, allocator['max_split_size']) >> 20",
    "allocator.garbage_collection_threshold": "allocator['garbage_collection_threshold']",
    "allocator.memory_fraction": "round(torch.cuda.get_per_process_memory_fraction(), 6)",
    "cudnn.depthwise_kernel": "torch.backends.cudnn.depthwise_kernel",
    "matmul.allow_fp16_reduced_precision_reduction_split_k": "matmul.allow_fp16_reduced_precision_reduction_split_k",
    "matmul.allow_bf16_reduced_precision_reduction_split_k": "matmul.allow_bf16_reduced_precision_reduction_split_k",
    "matmul.allow_fp16_accumulation": "matmul.allow_fp16_accumulation",
    "matmul.library": "torch.backends.cuda.preferred_blas_library().name.lower()",
    "matmul.prefer_cublaslt_grouped_gemm": "matmul.prefer_cublaslt_grouped_gemm",
    "matmul.tunable_op": "torch.cuda.tunable.is_enabled()",
    "matmul.cublas_workspace_bytes": "torch.backends.cuda.cublas_workspace_size()",
    "matmul.cublaslt_workspace_bytes": "torch.backends.cuda.cublaslt_workspace_size()",
    "linalg.library": "torch.backends.cuda.preferred_linalg_library().name.lower()",
    "attention.overrideable": "torch._C._get_overrideable_sdp_enabled()",
    "attention.priority": "','.join(BACKENDS[number] for number in torch._C._get_sdp_priority_order())",
    "attention.allow_math_reduced_precision": "torch.backends.cuda.fp16_bf16_reduction_math_sdp_allowed()",
    "attention.mha_fastpath": "torch.backends.mha.get_fastpath_enabled()",
    "cufft.plan_cache_max_size": "torch.backends.cuda.cufft_plan_cache[0].max_size",
    "fill_uninitialized_memory": "torch.utils.deterministic.fill_uninitialized_memory",
    "allocator.roundup_power2_divisions": "allocator['roundup_power2_divisions']['64']",
    "allocator.release_lock_on_cudamalloc": "allocator['release_lock_on_cudamalloc']",
    "allocator.graph_capture_record_stream_reuse": "allocator['graph_capture_record_stream_reuse']",
    "allocator.pinned_use_cuda_host_register": "allocator['pinned_use_cuda_host_register']",
    "allocator.pinned_num_register_threads": "allocator['pinned_num_register_threads']",
    "debug.sync": "('off', 'warn', 'error')[torch.cuda.get_sync_debug_mode()]",
    "debug.anomaly_detection": "torch.is_anomaly_enabled()",
    "debug.sparse_invariants": "torch.sparse.check_sparse_tensor_invariants.is_enabled()",
    "debug.vmap_fallback_warnings": "torch._C._debug_only_are_vmap_fallback_warnings_enabled()",
    "cpu.flush_denormal": "(torch.tensor([1e-40]) * 1.0).item() == 0",
    "cpu.quantized_engine": "torch.backends.quantized.engine",
    "onednn.enabled": "torch.backends.mkldnn.enabled",
    "onednn.deterministic": "torch.backends.mkldnn.deterministic",
}
SINCE = {
    "matmul.allow_fp16_accumulation": "2.7",
    "attention.priority": "2.9",
    "allocator.graph_capture_record_stream_reuse": "2.9",
    "matmul.allow_fp16_reduced_precision_reduction_split_k": "2.10",
    "matmul.allow_bf16_reduced_precision_reduction_split_k": "2.10",
    "cudnn.depthwise_kernel": "2.13",
    "matmul.cublas_workspace_bytes": "2.13",
    "matmul.cublaslt_workspace_bytes": "2.13",
    "matmul.prefer_cublaslt_grouped_gemm": "2.14",
}
UNUSUAL = {
    "cudnn.benchmark_limit": 0,
    "matmul.cublas_workspace_bytes": 16 << 20,
    "matmul.cublaslt_workspace_bytes": 2 << 20,
    "attention.priority": "cudnn,math,flash,overrideable,mem_efficient",
    "allocator.max_split_size_mb": 30,
    "allocator.garbage_collection_threshold": 0.5,
    "allocator.memory_fraction": 0.5,
}


def according_to_torch():
    import torch

    allocator = torch.cuda.memory._snapshot()["allocator_settings"]
    names = {"torch": torch, "matmul": torch.backends.cuda.matmul, "allocator": allocator}
    names["BACKENDS"] = ("math", "flash", "mem_efficient", "cudnn", "overrideable")
    absent = [key for key, version in SINCE.items() if torch.__version__ < version]
    return {key: None if key in absent else eval(code, names) for key, code in IN_TORCH.items()}


def unusual_changes(setting):
    """Each value but the default, with what it needs beside it."""
    needed = {setting.key.removesuffix("_split_k"): False} if setting.key.endswith("_split_k") else {}
    others = setting.choices or [UNUSUAL.get(setting.key, 8)]
    return [needed | {setting.key: value} for value in others if setting.value not in (value, None)]


def request(source, key, value, **more):
    send(source, {"do": "set", "key": key, "value": value, **more})


def test_every_value_reaches_torch_and_changes_nothing_else():
    block(1)
    described = gpudash.settings.describe()
    defaults = {setting.key: None if setting.missing else setting.default for setting in described}
    assert dict(gpudash.settings) == according_to_torch() == defaults
    for changes in (each for setting in described for each in unusual_changes(setting)):
        gpudash.settings.update(changes)
        assert according_to_torch() == dict(gpudash.settings) == defaults | changes
        script = gpudash.settings.export()
        assert "gpudash" not in script
        gpudash.settings.undo()
        assert according_to_torch() == defaults
        exec(script, {})
        assert according_to_torch() == defaults | changes
        gpudash.settings.reset()
        assert according_to_torch() == defaults


def test_bad_keys_and_values_change_nothing_and_say_what_is_valid():
    before = dict(gpudash.settings)
    with pytest.raises(KeyError, match=r"Did you mean 'cudnn\.benchmark'"):
        gpudash.settings["cudnn.benchmrk"] = True
    for key, value, valid in [
        ("cudnn.benchmark", 1, "False or True"),
        ("cudnn.benchmark_limit", -1, "whole number"),
        ("cudnn.benchmark_limit", True, "whole number"),
        ("cudnn.benchmark_limit", 2**31, "whole number"),
        ("matmul.precision", "low", "'highest' or 'high' or 'medium'"),
        ("matmul.precision", [], "'highest'"),
    ]:
        with pytest.raises(gpudash.InvalidArgumentError, match=valid):
            gpudash.settings[key] = value
    assert dict(gpudash.settings) == before
    for backend in ("flash", "cudnn", "mem_efficient"):
        gpudash.settings[f"attention.{backend}"] = False
    with pytest.raises(ValueError, match="last attention backend"):
        gpudash.settings["attention.math"] = False


@pytest.mark.since(torch="2.9")
def test_from_any_tf32_state_reading_works_and_a_write_mends_every_getter():
    """pytorch#179445"""
    import torch

    block(1)
    backends, choose = torch.backends, random.Random(0).choice
    backends.cuda.matmul.fp32_precision = "tf32"
    with pytest.raises(RuntimeError):
        _ = backends.cuda.matmul.allow_tf32
    assert gpudash.settings["matmul.precision"] == "high"
    assert "Mixed state" in repr([setting.note for setting in gpudash.settings.describe()])

    owners = (backends, backends.cudnn, backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul)
    disturbances = [
        lambda: setattr(choose(owners), "fp32_precision", choose(("tf32", "ieee", "none"))),
        lambda: setattr(choose((backends.cudnn, backends.cuda.matmul)), "allow_tf32", choose((True, False))),
        lambda: torch.set_float32_matmul_precision(choose(("highest", "high", "medium"))),
    ]
    writes = [("cudnn.allow_tf32", True), ("cudnn.allow_tf32", False)]
    writes += [("matmul.precision", level) for level in ("highest", "high", "medium")]
    for _ in range(300):
        for _ in range(3):
            choose(disturbances)()
        key, value = choose(writes)
        expected = dict(gpudash.settings) | {key: value}
        gpudash.settings[key] = value
        assert according_to_torch() == expected
        assert backends.cuda.matmul.allow_tf32 == (backends.cuda.matmul.fp32_precision == "tf32")
        assert backends.cudnn.allow_tf32 == (backends.cudnn.conv.fp32_precision == "tf32")


def test_a_change_made_by_code_is_published_and_marked():
    import torch

    gpudash.start()
    torch.backends.cudnn.benchmark = True
    eventually(lambda: part("setting/cudnn.benchmark").value)
    assert [mark.text for mark in gpudash.history().marks] == ["cudnn.benchmark = True"]


def checkpointed_step(between_passes):
    import torch
    from torch.utils.checkpoint import checkpoint

    query = torch.randn(2, 4, 64, 32, device="cuda", requires_grad=True)
    optimizer = torch.optim.SGD([query], lr=0.1)
    attend = torch.nn.functional.scaled_dot_product_attention
    loss = checkpoint(lambda x: attend(x, x, x).sin(), query, use_reentrant=False).sum()
    between_passes()
    loss.backward()
    optimizer.step()


def test_an_attention_toggle_waits_for_the_step_because_it_would_break_checkpointing():
    from torch.utils.checkpoint import CheckpointError

    key = "attention.mem_efficient"
    with pytest.raises(CheckpointError):
        checkpointed_step(lambda: gpudash.settings.__setitem__(key, False))
    gpudash.settings[key] = True
    source = LocalSource()

    def click():
        request(source, key, False, confirmed=True)
        shown = part(f"setting/{key}")
        assert (shown.value, shown.pending) == (True, False)
        assert "next optimizer step" in shown.pending_until

    checkpointed_step(click)
    assert gpudash.settings[key] is False
    eventually(lambda: part(f"setting/{key}").pending is None)


def test_a_risky_value_needs_confirming_and_a_pending_one_can_be_withdrawn():
    import torch  # noqa: F401

    source, key = LocalSource(), "deterministic_algorithms"
    with pytest.raises(gpudash.InvalidArgumentError, match="will raise"):
        request(source, key, "error")
    request(source, key, "error", confirmed=True)
    assert part(f"setting/{key}").pending == "error"
    request(source, key, "off")
    assert part(f"setting/{key}").pending is None


def test_a_toggle_during_a_compile_waits_for_its_end():
    import torch

    source, shown = LocalSource(), []

    def click():
        request(source, "matmul.precision", "high")
        shown.append(part("setting/matmul.precision"))

    def backend(graph, _inputs):
        thread = threading.Thread(target=click)
        thread.start()
        thread.join()
        return graph

    torch.compile(lambda x: x + 1, backend=backend)(torch.ones(2))
    assert (shown[0].value, shown[0].pending) == ("highest", "high")
    eventually(lambda: torch.get_float32_matmul_precision() == "high")
    assert torch.backends.cuda.matmul.allow_tf32


def test_a_change_that_would_pass_the_recompile_limit_asks_first():
    import torch

    source = LocalSource()
    compiled = torch.compile(lambda tensor: tensor + 1, backend="eager", fullgraph=True, dynamic=False)
    compiled(torch.ones(1))
    request(source, "matmul.precision", "high")
    for size in range(2, 9):
        compiled(torch.ones(size))
    with pytest.raises(gpudash.InvalidArgumentError, match="recompile limit"):
        request(source, "matmul.precision", "highest")
    request(source, "matmul.precision", "highest", confirmed=True)
    errors = torch._dynamo.exc
    with pytest.raises(errors.RecompileLimitExceeded if is_older("torch", "2.7") else errors.FailOnRecompileLimitHit):
        compiled(torch.ones(8))


@pytest.mark.environment(PYTORCH_CUDA_ALLOC_CONF="max_split_size_mb:128,roundup_power2_divisions:[256:1,>:4]")
def test_one_allocator_option_never_resets_another():
    """1Cat-vLLM#265"""
    import torch

    assert gpudash.settings["allocator.max_split_size_mb"] == 128
    block(1)
    before = torch.cuda.memory._snapshot()["allocator_settings"]
    gpudash.settings["allocator.expandable_segments"] = True
    with pytest.raises(gpudash.InvalidArgumentError, match="from 20 up"):
        gpudash.settings["allocator.max_split_size_mb"] = 5
    after = torch.cuda.memory._snapshot()["allocator_settings"]
    assert {name for name in before if before[name] != after[name]} == {
        "expandable_segments",
        "PYTORCH_CUDA_ALLOC_CONF",
    }
