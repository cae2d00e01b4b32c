import os

import pytest

import gpudash
from tests.cuda.helpers import block, cuda_has_started


def predicted():
    return [device.key for device in gpudash.devices() if device.index is not None]


def actual():
    import torch

    return [str(torch.cuda.get_device_properties(index).uuid) for index in range(torch._C._cuda_getDeviceCount())]


def assert_prediction_holds(mask):
    uuids = [device.uuid for device in gpudash.devices()]
    os.environ["CUDA_VISIBLE_DEVICES"] = mask.format(*uuids)
    before = predicted()
    assert not cuda_has_started()
    assert before == actual() == predicted()
    assert len(gpudash.devices()) == len(uuids)


@pytest.mark.parametrize("mask", ["", "0", "-1", "0,0", "0,99,1", " 0", "{0}", "{0:.12}", "nonsense"])
def test_the_prediction_matches_cuda(mask):
    assert_prediction_holds(mask)


@pytest.mark.gpus(2)
@pytest.mark.parametrize("mask", ["1,0", "{1},{0}"])
def test_the_prediction_matches_cuda_when_reordered(mask):
    assert_prediction_holds(mask)


@pytest.mark.simulator(CUDA_VISIBLE_DEVICES=1)
def test_cuda_0_shows_the_telemetry_of_the_masked_gpu():
    """pytorch#94472"""
    kept = block(1000)
    assert [(device.index, device.nvml_index) for device in gpudash.devices()] == [(0, 1), (None, 0)]
    assert gpudash.telemetry("cuda:0").used_bytes > kept.numel()
    hidden = gpudash.devices()[1]
    assert gpudash.telemetry(hidden.uuid).used_bytes == 0
    assert "CUDA_VISIBLE_DEVICES='1'" in gpudash.memory(hidden.uuid).missing["allocated_bytes"]


@pytest.mark.simulator(CUDASIM_FASTEST=1)
def test_on_mixed_cards_the_index_is_provisional_until_cuda_starts():
    assert all(device.index_provisional for device in gpudash.devices())
    assert "provisional" in repr(gpudash.devices())
    block(1)
    assert [(device.nvml_index, device.index_provisional) for device in gpudash.devices()] == [(1, False), (0, False)]


@pytest.mark.simulator(CUDASIM_FASTEST=1, CUDA_DEVICE_ORDER="PCI_BUS_ID")
def test_bus_order_settles_mixed_cards():
    assert not any(device.index_provisional for device in gpudash.devices())
    assert predicted() == actual()


@pytest.mark.simulator(CUDASIM_DEVICES=1, CUDASIM_MIG=2)
def test_a_mig_slice_has_its_own_memory_and_its_cards_sensors():
    first, second = (device for device in gpudash.devices() if device.mig_parent_uuid)
    os.environ["CUDA_VISIBLE_DEVICES"] = second.uuid
    assert predicted() == [second.key]
    kept = block(100)
    assert predicted() == actual() == [second.key]
    reading = gpudash.telemetry(0)
    assert reading.total_bytes == gpudash.telemetry(second.mig_parent_uuid).total_bytes // 2
    assert reading.used_bytes > kept.numel()
    assert reading.power_watts > 0
    assert gpudash.telemetry(first).used_bytes == 0


@pytest.mark.gpus(2)
def test_every_way_to_name_a_device():
    import torch

    kept = block(4, "cuda:1")
    second = gpudash.devices()[1]
    for name in (1, "cuda:1", torch.device("cuda:1"), second.uuid, second.uuid[:12], second):
        assert gpudash.memory(name).allocated_bytes == kept.numel()
    assert gpudash.memory().allocated_bytes == 0
    torch.cuda.set_device(1)
    assert gpudash.memory().allocated_bytes == gpudash.memory("cuda").allocated_bytes == kept.numel()


def test_a_wrong_device_is_named_with_the_choices():
    for name in (99, -1, "cuda:256", "GPU-ffffffff"):
        with pytest.raises(gpudash.UnknownDeviceError, match=r"There is no .*The GPUs are: cuda:0"):
            gpudash.telemetry(name)
    for name in ("cpu", True, 0.5, "0", "cuda:-1"):
        with pytest.raises(ValueError, match="is not a GPU"):
            gpudash.memory(name)


@pytest.mark.simulator(CUDASIM_DEVICES=0)
def test_with_no_gpu_the_list_says_why():
    assert gpudash.devices() == []
    assert "driver is not loaded" in repr(gpudash.devices())
    with pytest.raises(gpudash.UnknownDeviceError, match="driver is not loaded"):
        gpudash.telemetry()
