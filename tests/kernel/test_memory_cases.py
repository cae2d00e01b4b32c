"""Reported troubles with memory, each in a real kernel. A cell's assertion fails the test."""

import nbformat
import pytest
from nbclient import NotebookClient

from tests.support import on_simulator

START = """
import gpudash, time
gpudash.start()
import torch
MIB = 2**20
def block(n):
    return torch.empty(n * MIB, dtype=torch.uint8, device="cuda")
def held():
    return {each.name: each for each in gpudash.holders()}
"""
FRAGMENT = "block(6000);", "large, pin = block(2900), block(100)\ndel large", "block(4000)  # raises"


def run(*sources, **variables):
    """Gives what each cell printed."""
    cells = [
        nbformat.v4.new_code_cell(source, metadata={"tags": ["raises-exception"] * ("# raises" in source)})
        for source in (START, *sources)
    ]
    NotebookClient(nbformat.v4.new_notebook(cells=cells), kernel_name="python3", shutdown_kernel="immediate").execute(
        env=on_simulator(**variables)
    )
    return ["".join(each.get("text") or each.get("ename", "") for each in cell.outputs) for cell in cells[1:]]


def test_cache_on_idle_streams():
    """vllm#52951"""
    _, found = run(
        "for _ in range(4):\n    with torch.cuda.stream(torch.cuda.Stream()):\n        block(1024)",
        """
assert [each.reserved_bytes - each.allocated_bytes for each in gpudash.streams()[1:]] == [1024 * MIB] * 4
print(gpudash.breakdown().note)
while not gpudash.findings():
    time.sleep(0.2)
print(gpudash.findings())""",
    )
    found = " ".join(found.split())  # the table wraps its text
    assert (found.count("1.00 GiB on stream"), found.count("streams cannot reuse it")) == (8, 2)


def test_a_workspace_with_no_tensor_alive():
    """pytorch#95668"""
    run(
        "def f():\n    torch.nn.Linear(64, 64).cuda()(torch.ones(4, 64, device='cuda'))\nf()",
        "[holder] = gpudash.holders()\nassert 'cuBLAS workspace' in holder.name and holder.size_bytes >= 8_519_680",
        "assert eval(holder.release) == holder.size_bytes and torch.cuda.memory_allocated() == 0",
    )


def test_a_stored_traceback():
    """pytorch#36874, ipython#13103"""
    run(
        "def load():\n    big = block(500)\n    raise ValueError",
        "load()  # raises",
        "[holder] = gpudash.holders()\nassert holder.name == 'stored traceback: big in load()', holder.name",
        "assert gpudash.release_tracebacks() == holder.size_bytes == 500 * MIB and torch.cuda.memory_allocated() == 0",
        "try:\n    load()\nexcept ValueError as error:\n    raise KeyError from error  # raises",
        "assert gpudash.release_tracebacks() == 500 * MIB",
        "try:\n    load()\nexcept ValueError as error:\n    mine = error",
        "assert (list(held()), gpudash.release_tracebacks()) == (['mine'], 0), held()",
    )


@pytest.mark.since(torch="2.10")
def test_losses_that_keep_their_graphs():
    """pytorch_memlab#19"""
    run(
        "w, losses = torch.ones(MIB, device='cuda', requires_grad=True), []",
        "for i in range(10):\n    losses.append((w * 2).sin().sum())",
        "assert held()['losses'].bytes_by_use['autograd graph'] == 40 * MIB and held()['w'].size_bytes == 4 * MIB",
    )


def test_the_output_cache():
    run(
        "class Quiet:\n    def __init__(self):\n        self.tensor = block(64)",
        "Quiet()",
        "assert set(held()) == {'Out[3]'} and set(held()['Out[3]'].shared_with) == {'_', '_3'}, held()",
        "assert gpudash.release_outputs() == 64 * MIB",
        "Quiet()",
        "_ = block(32)",
        "assert gpudash.release_outputs() == 64 * MIB and list(held()) == ['_']",
    )


def test_fragmentation_and_the_block_that_pins():
    """pytorch#35901"""
    *_, report = run(*FRAGMENT, "print(gpudash.last_oom())")
    for words in ("Cause: fragmentation", "100.0 MiB block", "held by pin", "In[1]:", "expandable_segments"):
        assert words in report


def test_expandable_segments_are_not_advised_when_on():
    """pytorch#173049"""
    holes = "kept = [block(12) for _ in range(620)]\ndel kept[::2]"
    *_, report = run(
        holes, "block(2000)  # raises", "print(gpudash.last_oom())", PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True"
    )
    assert "Cause: fragmentation" in report
    assert "expandable" not in report


def test_a_deleted_model_whose_memory_the_driver_still_shows():
    """pytorch#37250"""
    run(
        "model = torch.nn.Linear(2**15, 2**14, bias=False, device='cuda')\ndel model",
        """
parts = {each.name: each.size_bytes // MIB for each in gpudash.breakdown().parts if each.size_bytes}
assert parts == {"cached, releasable": 2048, "outside the allocator": 400, "free": 5744}, parts
assert gpudash.telemetry().used_bytes == 2448 * MIB""",
    )


def test_cells_have_spans_and_the_magic_reports_on_one():
    *_, reported, failed, table, _, _ = run(
        "%load_ext gpudash",
        "token = 'secret'; kept = block(20)",
        "%%gpudash\nblock(300)\nmore = block(40)",
        "%%gpudash\nblock(9000)  # raises",
        "print(gpudash.spans())\ngpudash.stop()\n"
        "assert not any('gpudash' in str(each) for each in get_ipython().events.callbacks.values())",
        "%%gpudash\ntry:\n    block(9002)\nexcept torch.OutOfMemoryError:\n    pass",
        "report = gpudash.last_oom()\nassert report.requested_bytes == 9002 * MIB and report.snapshot().ooms()",
    )
    assert "cuda:0: allocated +40.0 MiB, peak 320.0 MiB" in reported
    assert all(words in failed for words in ("Cause: capacity", "OutOfMemoryError"))
    assert "In[3] token = '…'; kept = block(20)" in table
    assert [line.split()[-4:] for line in table.splitlines() if line.startswith("In[4] block(300)")] == [
        ["+40.0", "MiB", "320.0", "MiB"]
    ]


def test_a_retry_that_fails_for_the_first_traceback_is_told_so():
    run(
        "def attempt(n):\n    first = block(n)\n    return block(n)",
        "attempt(5000)  # raises",
        "attempt(2000)  # raises",
        "from gpudash.sampling import lifecycle  # the end of the cell has searched, without being asked\n"
        "assert 'activations' in lifecycle.require().history.parts()['oom'].bytes_by_use",
        "assert 'release_tracebacks' in gpudash.last_oom().advice[0].text",
        "assert {each.kind for each in gpudash.holders()} == {'traceback'}",
        "gpudash.release_tracebacks()\nattempt(2000);",
    )
