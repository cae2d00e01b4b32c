"""The block map, the history switch and the button that empties the cache, as a page asks for them."""

import threading

import pytest

import gpudash
from gpudash.analysis import packing
from gpudash.sources.local import LocalSource
from gpudash.sources.read_only import ReadOnly
from tests.cuda.helpers import block, cuda_has_started, has_context, let_every_job_run, on_another_thread, part
from tests.support import MIB, eventually, is_older, send

ON, OFF = ({"do": "record_allocations", "on": on, "max_entries": 30} for on in (True, False))


def actions():
    import torch

    return [entry["action"] for entry in torch.cuda.memory._snapshot()["device_traces"][0]]


@pytest.mark.before_torch
@pytest.mark.since(torch="2.11")
def test_recording_waits_for_cuda_catches_its_first_block_and_is_not_worn_away():
    source = LocalSource()
    send(source, ON)
    import torch

    with pytest.raises(gpudash.UnavailableError, match="has not used CUDA"):
        gpudash.snapshot()
    assert send(source, {"do": "block_map"}) is None
    assert (part("allocation_history").state, cuda_has_started()) == ("waiting", False)
    kept = block(2)
    for _ in range(40):
        send(source, {"do": "block_map", "refresh": True})
        gpudash.streams()
    assert actions() == ["segment_alloc", "alloc"]
    assert gpudash.snapshot().allocations()[0].address == kept.data_ptr()
    for _ in range(40):
        block(1)
    assert len(actions()) == 30
    gpudash.stop()
    assert not torch._C._cuda_isHistoryEnabled()
    assert type(torch._C._cuda_record_memory_history).__name__ == "builtin_function_or_method"


@pytest.mark.parametrize("ours_first", [False, True])
def test_the_users_recording_is_never_stopped_resized_or_worn_away(ours_first):
    import torch

    source, _ = LocalSource(), block(1)
    if ours_first:
        send(source, ON)
        for _ in range(20):
            block(1)
    torch.cuda.memory._record_memory_history(stacks="python", max_entries=100)
    send(source, ON)
    kept = [block(1) for _ in range(40)]
    for _ in range(2):
        send(source, {"do": "block_map"})
        let_every_job_run()
    assert (part("allocation_history").state, part("block_map")["can_refresh"]) == ("user", True)
    send(source, OFF)
    gpudash.stop()
    recorded = actions()
    assert recorded.count("alloc") == len(kept)
    assert recorded.count("snapshot") <= 1  # one may have been under way when the user's began
    with gpudash.record_allocations(5) as recording:
        pass
    assert recording.snapshot().summary().entries > 40
    assert torch._C._cuda_isHistoryEnabled()


def test_recording_lasts_while_anyone_wants_it():
    source, _ = LocalSource(), block(1)
    with gpudash.record_allocations(600) as outer:
        send(source, ON)
        with gpudash.record_allocations():
            block(1)
        send(source, OFF)
        block(1)
    assert "600 entries" in outer.cost
    assert outer.snapshot().summary().entries == 6 + is_older("torch", "2.11")  # where the inner one's snapshot counts
    eventually(lambda: part("allocation_history").state == "off")


def test_the_block_map_is_sent_only_when_it_changes_and_slows_when_it_is_dear():
    import torch

    source, kept = LocalSource(), [block(3)]
    [device] = packing.unpack(send(source, {"do": "block_map"}))["devices"]
    assert (list(device["allocations"]["size"]), part("block_map")["period_seconds"]) == ([3 * MIB], 1)
    known = {"do": "block_map", "known": part("block_map")["id"]}
    assert send(source, known | {"refresh": True}) is None
    kept += [torch.empty(1, device="cuda") for _ in range(50_000)]
    eventually(lambda: send(source, known))
    slowed = part("block_map")
    send(source, known)
    assert part("block_map") == slowed
    assert slowed["period_seconds"] > 1


@pytest.mark.gpus(2)
def test_emptying_the_cache_makes_no_context_on_another_gpu():
    import torch

    source = LocalSource()
    torch.cuda.set_device(1)
    block(64)
    on_another_thread(lambda: send(source, {"do": "empty_cache", "device": 1}))
    with pytest.raises(gpudash.UnavailableError, match="has not used that GPU"):
        send(source, {"do": "empty_cache", "device": 0})
    assert (torch.cuda.memory_reserved(1), has_context(0)) == (0, False)
    assert gpudash.history(1).marks[-1].text.endswith("64.0 MiB")


@pytest.mark.parametrize("is_watched_first", [True, False])
def test_the_cache_is_not_emptied_during_a_capture(is_watched_first):
    import torch

    tensor, graph, refusals = block(1), torch.cuda.CUDAGraph(), []
    if is_watched_first:
        gpudash.start()

    def press():
        try:
            send(LocalSource(), {"do": "empty_cache", "device": 0})
        except gpudash.UnavailableError as error:
            refusals.append(str(error))

    with torch.cuda.graph(graph):
        tensor + 1
        (thread := threading.Thread(target=press)).start()
        thread.join()
    graph.replay()
    assert "being captured" in refusals[0]


def test_read_only_adds_nothing_to_the_users_history():
    import torch

    source, _ = ReadOnly(LocalSource(), "It was opened"), block(1)
    assert send(source, {"do": "snapshot"})
    torch.cuda.memory._record_memory_history(stacks="python")
    for command in ("snapshot", "block_map"):
        with pytest.raises(gpudash.ReadOnlyError, match="its own history"):
            send(source, {"do": command, "refresh": True})


def test_polling_adds_nothing_to_our_own_history_either():
    source, _first = LocalSource(), block(1)
    send(source, ON)
    kept = block(2)
    for _ in range(3):
        send(source, {"do": "block_map"})
        send(source, {"do": "breakdown", "polled": True})
        gpudash.streams()
        let_every_job_run()
    assert [action for action in actions() if action != "snapshot"] == ["segment_alloc", "alloc"]
    assert len(actions()) <= 4  # an older torch counts the two readings that this test makes
    assert kept.data_ptr() in [each.address for each in gpudash.snapshot().allocations()]
    if is_older("torch", "2.11"):
        assert "it needs torch 2.11 or newer" in part("block_map")["why_not"]
