"""What slows the program is shown, and what a page started ends once nobody is watching."""

import gpudash
from gpudash.api.snapshot import from_packed
from gpudash.demo.source import DemoWorkloadSource
from gpudash.sampling import costs
from gpudash.sources.local import LocalSource
from tests.clock import advance, skipping
from tests.cuda.helpers import block, part
from tests.support import MIB, eventually, send


def test_what_a_page_started_ends_after_the_last_viewer_has_left(monkeypatch):
    monkeypatch.setattr(costs, "UNVIEWED_SECONDS", 60)
    source, _kept = DemoWorkloadSource(LocalSource()), block(1)
    skipping.stop()
    send(source, {"do": "record_allocations", "on": True})
    block(70)
    for _ in range(2):
        advance(40)
        send(source, {"do": "viewing"})
    assert part("costs") == ("recording history",)
    send(source, {"do": "start_demo", "device": 0})
    advance(2)
    assert part("costs") == ("recording history", "running the demo")
    advance(60)
    eventually(lambda: part("costs") == ())
    assert "stopped recording history and the demo" in part("unviewed_notice").text
    kept = from_packed(send(source, {"do": "kept_history", "time": part("kept_history_time")}), "kept")
    assert kept.summary().peak_requested_bytes >= 71 * MIB


def test_what_the_program_started_is_shown_and_left_alone(monkeypatch):
    import torch

    monkeypatch.setattr(costs, "UNVIEWED_SECONDS", 5)
    gpudash.start()
    _kept = block(1)
    with gpudash.record_allocations():
        advance(10)
        assert (part("costs"), part("unviewed_notice")) == (("recording history",), None)
    torch.cuda.memory._record_memory_history()
    advance(4)
    assert part("costs") == ()  # that is not gpudash's doing
