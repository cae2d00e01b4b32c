import pytest

import gpudash
from gpudash.demo.source import DemoReplaySource, DemoWorkloadSource
from gpudash.sources.local import LocalSource
from tests.cuda.helpers import part
from tests.support import MIB, eventually, send


def test_the_workload_trains_with_a_side_stream_and_gives_its_memory_back():
    source = DemoWorkloadSource(LocalSource())
    send(source, {"do": "start_demo", "device": 0})
    eventually(lambda: (gpudash.memory().peak_allocated_bytes or 0) > 500 * MIB, seconds=90)
    assert part("demo") == {"state": "running", "error": None}
    assert sum(stream.reserved_bytes > 0 for stream in gpudash.streams()) == 2
    peak = gpudash.memory().reserved_bytes
    send(source, {"do": "stop_demo"})
    eventually(lambda: part("demo") == {"state": "stopped", "error": None})
    assert gpudash.memory().reserved_bytes < peak / 4


@pytest.mark.simulator(CUDASIM_OTHERS_MIB=7700)
def test_a_full_gpu_ends_the_demo_with_a_message():
    send(DemoWorkloadSource(LocalSource()), {"do": "start_demo", "device": 0})
    assert "out of memory" in eventually(lambda: part("demo")["error"], seconds=90)


@pytest.mark.simulator(CUDASIM_DEVICES=0)
def test_with_no_gpu_the_recording_plays_and_the_settings_are_live():
    import torch

    source = DemoReplaySource(LocalSource())
    eventually(lambda: source.update_since(None).parts["origin"].state == "replay")
    send(source, {"do": "set", "key": "cudnn.benchmark", "value": True})
    assert torch.backends.cudnn.benchmark
    first = source.update_since(None)
    assert "recorded on" in first.parts["origin"].description
    assert first.parts["setting/cudnn.benchmark"].value is True
    assert "No GPU" in eventually(lambda: source.update_since(None).parts.get("notices"))[0].text
    assert eventually(lambda: source.update_since(first.cursor).samples)
