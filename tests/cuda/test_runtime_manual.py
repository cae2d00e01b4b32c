"""docs/runtime.md takes each of libtorch's members to a call."""

import re

import pytest

import gpudash
from gpudash import runtime
from tests.support import ROOT

PANELS = {"", "Header", "Memory", "Streams", "Settings", "System"}


def rows():
    members = (ROOT / "docs/runtime.md").read_text().partition("## From libtorch")[2]
    lines = [line for line in members.splitlines() if line.startswith("| ") and not line.startswith("| Member")]
    return [[cell.strip() for cell in line[1:-1].split("|")] for line in lines]


@pytest.mark.since(torch="2.11")
def test_every_row_runs_and_has_an_answer():
    import torch

    tensor, stream = torch.ones(4, device="cuda"), torch.cuda.Stream()
    names = {"torch": torch, "gpudash": gpudash, "runtime": runtime, "settings": gpudash.settings}
    names |= {"tensor": tensor, "device": tensor.device, "stream": stream, "event": runtime.record_event(stream)}
    names["system"] = gpudash.system()
    assert len(rows()) > 100
    for member, call, panels, _ in rows():
        answer = eval(re.fullmatch(r"`(.+)`", call)[1], names)
        assert answer is not False, member
        assert all(each is not None for each in (answer if isinstance(answer, list | tuple) else [answer])), member
        assert not isinstance(answer, list) or answer, member
        assert set(panels.split(", ")) <= PANELS, member


def test_every_call_is_in_the_manual():
    manual = (ROOT / "docs/runtime.md").read_text()
    assert [name for name in runtime.__all__ if f"`{name}" not in manual] == []
