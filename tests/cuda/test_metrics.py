import collections
import importlib.util

import pytest

import gpudash
from gpudash.sampling import lifecycle
from tests.clock import advance
from tests.cuda.helpers import block
from tests.support import cannot_run


def samples():
    if not importlib.util.find_spec("prometheus_client"):
        cannot_run("prometheus-client is not installed")
    metrics = importlib.import_module("gpudash.remote.metrics")
    return [each for family in metrics.Collector(lifecycle.require().history).collect() for each in family.samples]


def test_streams_that_share_a_name_get_series_of_their_own():
    import torch

    block(1)
    gpudash.start()
    streams = [torch.cuda.Stream() for _ in range(3)]
    for stream, name in zip(streams, ("copy", "copy", "other"), strict=True):
        gpudash.name_stream(stream, name)
    advance(5)
    assert max(collections.Counter((each.name, str(each.labels)) for each in samples()).values()) == 1
    names = {each.labels["stream"] for each in samples() if "stream" in each.labels}
    assert names == {"default", "other", *(f"copy ({each.cuda_stream:#x})" for each in streams[:2])}


@pytest.mark.simulator(CUDASIM_DEVICES=1, CUDASIM_MIG=2)
def test_a_mig_slice_exports_its_own_memory_and_leaves_power_to_its_card():
    block(1)
    gpudash.start()
    advance(3)
    device, owners = gpudash.devices()[0], collections.defaultdict(list)
    for each in samples():
        owners[each.name].append(each.labels.get("gpu_uuid"))
    assert owners["gpudash_gpu_power_watts"] == [device.mig_parent_uuid]
    assert owners["gpudash_gpu_memory_used_bytes"] == [device.uuid]


def test_steps_are_exported_once_there_are_any():
    def of_steps():
        return {(each.name, each.labels.get("phase")): each.value for each in samples() if "_step" in each.name}

    block(1)
    gpudash.start()
    assert of_steps() == {}
    for _ in range(10):
        advance(0.3)
        gpudash.end_step()
    step_seconds = gpudash.time_breakdown().step_seconds
    found = of_steps()
    assert (found["gpudash_steps_total", None], found["gpudash_step_phase_gpu_idle_ratio", "other"]) == (10, 1)
    assert found["gpudash_step_duration_seconds", None] == pytest.approx(step_seconds)
