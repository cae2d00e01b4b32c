import importlib.metadata
import json
import os
import threading

import pytest

import gpudash
from gpudash.sources.local import LocalSource
from tests.cuda.helpers import block, cuda_has_started, has_context
from tests.support import is_older, send


def test_it_waits_for_cuda_and_then_makes_no_context():
    import torch

    early = gpudash.system()
    assert (early.can_start_cuda, early["gpu.name"], cuda_has_started()) == (True, None, False)
    assert "not used CUDA" in early.facts["gpu.name"].missing["value"]
    torch.manual_seed(7)
    torch.set_default_device("cuda")
    system = gpudash.system(start_cuda=True)
    missing = {key: fact.missing["value"] for key, fact in system.facts.items() if fact.missing}
    assert [key for key, reason in missing.items() if "needs torch" not in reason] == ["thread.stream_handle"]
    assert len(missing) == 1 or is_older("torch", "2.10")
    assert (system["gpu.seed"][0], system["thread.default_device"], has_context(0)) == (7, "cuda", False)
    assert system["gpu.total_bytes"][0] == torch.cuda.get_device_properties(0).total_memory
    major, minor, patch = map(int, system["cudnn.version"].split("."))
    assert torch.backends.cudnn.version() == 10_000 * major + 100 * minor + patch
    assert system.warnings == []


@pytest.mark.environment(
    PYTORCH_CUDA_ALLOC_CONF="garbage_collection_threshold:0.5",
    PYTORCH_ALLOC_CONF="expandable_segments:True",
    NVIDIA_TF32_OVERRIDE="0",
    NCCL_AUTH_TOKEN="hunter2",
    NCCL_NOTE="<img src=x>|`\x1b[2J\n# heading",
)
def test_conflicts_are_flagged_and_variables_stay_text():
    block(1)
    assert "without a memory fraction" in str(gpudash.system().warnings)
    os.environ |= {"CUDA_VISIBLE_DEVICES": "", "PYTORCH_CUDA_ALLOC_CONF": "max_split_size_mb:64"}
    system = gpudash.system()
    for words in ("ignored, not merged", "turns TF32 off", "after CUDA started", "set too late"):
        assert words in str(system.warnings)
    markdown = system.to_markdown()
    assert "| `NCCL_NOTE` | `<img src=x>\\|'\ufffd[2J\ufffd# heading` |" in markdown
    assert "<img" not in system._repr_html_()
    assert "\x1b" not in repr(system)
    assert "hunter2" not in markdown + json.dumps(system.to_dict())


def test_a_page_gets_the_main_threads_state_without_disturbing_compiled_code():
    import torch

    source, answers, graphs = LocalSource(), [], []
    thread = threading.Thread(target=lambda: answers.append(json.loads(send(source, {"do": "system"}))))

    def wait():
        thread.start()
        while not answers:
            pass

    @torch.compile(backend=lambda graph, _: graphs.append(graph) or graph)
    def model(tensor):
        tensor = tensor + 1
        waiting()
        return tensor * 2

    waiting = torch.compiler.disable(wait, recursive=False)
    with torch.no_grad():
        model(torch.ones(1))
    facts = {fact["key"]: fact["value"] for section in answers[0]["system"]["sections"] for fact in section["facts"]}
    assert (facts["thread.grad_enabled"], len(graphs)) == (False, 2)
    assert not [name for name in torch._dynamo.utils.counters["graph_break"] if "gpudash" in name]


@pytest.mark.parametrize(
    ("fault", "words"), [("", None), ("lost", "lost"), ("throttled", "slowed by"), ("hung", "NVML")]
)
@pytest.mark.simulator
def test_the_report_names_each_gpu_and_its_fault_before_cuda_starts(fault, words):
    gpudash.devices()
    os.environ["CUDASIM_NVML"] = fault
    system = gpudash.system()
    assert ("Simulated GPU" in system["driver.gpu0"], cuda_has_started()) == (True, False)
    assert [words in each for each in system.warnings][:1] == [True] * bool(words)
    assert system["ipywidgets.version"] == importlib.metadata.version("ipywidgets")
