"""Fails when a private name of torch's that we rely on goes away or changes its meaning."""

import sys

from gpudash.backend.torch import torch_access
from gpudash.backend.torch.optimizer_steps import optimizer_steps
from tests.cuda.helpers import block
from tests.support import is_older


def test_private_cuda_names():
    torch = torch_access.load()
    block(1)
    assert torch_access.has_context(0)
    assert [found.name for found in torch_access.device_properties()] == [
        torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())
    ]
    assert torch_access.pool_stream_handle(0, 0, 0) is None
    for level in range(2):
        for slot in range(2):
            handle = torch.cuda.Stream(priority=-level).cuda_stream
            assert torch_access.pool_stream_handle(0, level, slot) == handle
    assert not torch_access.memory_history_is_on()
    torch.cuda.memory._record_memory_history(stacks="python")
    assert torch_access.memory_history_is_on()


def test_private_names_for_settings():
    torch = torch_access.load()
    if not is_older("torch", "2.9"):
        torch_access.set_fp32_precision("cuda", "matmul", "tf32")
        assert torch.backends.cuda.matmul.fp32_precision == torch_access.fp32_precision("cuda", "matmul") == "tf32"

    seen = []
    weight = torch.ones(1, requires_grad=True)
    weight.register_hook(lambda _: seen.append(torch_access.in_backward()))
    optimizer_steps.listen(lambda *_: seen.append(torch_access.in_backward()))
    weight.sum().backward()
    torch.optim.SGD([weight]).step()
    assert seen == [True, False]


def test_more_snapshots_than_false_has_references():
    block(1)
    before = sys.getrefcount(False)
    for _ in range(min(before, 50_000) + 1000):
        torch_access.memory_snapshot(with_history=False)
    assert sys.getrefcount(False) > before - 100
