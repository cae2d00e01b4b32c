"""Makes OOMs of known sizes, and gets their reports."""

import pytest

import gpudash
from tests.support import MIB


def report_of(function, *arguments):
    import torch

    gpudash.start()
    try:
        function(*arguments)
    except torch.OutOfMemoryError:
        return gpudash.last_oom()
    pytest.fail("it fits")


def mib(sizes):
    return {use: round(size / MIB) for use, size in sizes.items() if use != "other" and round(size / MIB)}


def layers(count):
    """Each has 16 MiB of weights."""
    import torch

    return torch.nn.Sequential(*(torch.nn.Linear(2048, 2048, bias=False, device="cuda") for _ in range(count)))


def rows(size_mib):
    import torch

    return torch.empty(128 * size_mib, 2048, device="cuda")
