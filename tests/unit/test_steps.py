"""The analysis of steps, on made-up samples."""

import json
import random
from dataclasses import replace

import pytest

import gpudash
from gpudash.analysis.steps import shares, stragglers
from gpudash.figures import band
from gpudash.histories import records
from gpudash.model.result import to_json
from gpudash.model.steps import Activity, StackSample, StepBatch, StepStatus
from gpudash.recording.recorder import RecordingEncoder
from tests.support import ROOT


def batch_of(stretches, seed=0, *, late=lambda position: position, start=1000.0, **fields):
    """300 steps of 0.1 s with a sample each. A stretch is a phase, where in the step it ends, and the GPU's state."""
    luck = random.Random(seed)
    activities = [
        Activity(phase, "", "train.py", line, f"train.py:{line}") for line, (phase, *_) in enumerate(stretches)
    ]
    samples = []
    for step in range(300):
        position = late(luck.random())
        place = next(place for place, (_, end, _) in enumerate(stretches) if position < end)
        samples.append(StackSample(step, position, place, stretches[place][2], 0))
    return StepBatch(
        first_index=1,
        start_time=start,
        microseconds=[100_000] * 300,
        allocated_bytes=[0] * 300,
        activities=activities,
        samples=samples,
        **fields,
    )


def breakdown_of(*stretches, **options):
    return shares.break_down([batch_of(stretches, **options)], 60)


def test_samples_that_wait_for_the_gil_are_made_up_for():
    def late(position):
        """In Python a sample comes 15% of a step late, or as soon as the Python ends."""
        return min(position + 0.15, 0.401) if position < 0.4 else position

    for seed in range(50):
        found = breakdown_of(("data", 0.4, False), ("forward", 1, True), seed=seed, late=late).phases["data"]
        assert found.share == pytest.approx(0.4, abs=0.03)
        assert found.gpu_idle_share == found.share


@pytest.mark.parametrize(
    ("stretches", "limit", "words"),
    [
        ([("forward", 0.3, False), ("backward", 1, False)], "host", "larger batch"),
        ([("copy", 0.5, False), ("forward", 1, True)], "input", "pin_memory"),
        ([("compile", 0.5, False), ("forward", 1, True)], "host", "TORCH_LOGS"),
        ([("communication", 0.5, False), ("forward", 1, True)], "communication", "rank"),
        ([("of a later version", 0.5, False), ("forward", 1, True)], "host", "less often"),
        ([("other", 0.4, False), ("copy", 1, True)], "host", "non_blocking"),
    ],
)
def test_the_idle_time_decides_the_limit(stretches, limit, words):
    found = breakdown_of(*stretches)
    assert (found.limit, found.lines[0].gpu_idle_share) == (limit, max(each.gpu_idle_share for each in found.lines))
    assert words in found.advice


def test_python_that_is_too_short_to_be_sampled_is_not_held_against_the_copy_after_it():
    found = breakdown_of(("copy", 0.75, False), ("forward", 1, True), late=lambda position: max(position, 0.7))
    assert (found.limit, found.lines[0].label) == ("host", "the Python just before train.py:0")
    assert (found.lines[0].share, found.phases["copy"].share) == pytest.approx((0.7, 0.05), abs=0.04)


def test_a_mended_loop_is_not_judged_by_the_one_before_it():
    slow = batch_of([("data", 0.9, False), ("forward", 1, True)], loop=1)
    assert shares.break_down([slow, batch_of(HEALTHY, start=1030, loop=1)], 60).limit == "input"
    assert shares.break_down([slow, batch_of(HEALTHY, start=1030, loop=2)], 60).limit == "gpu"


def test_a_wait_for_the_gpu_is_not_blamed_for_a_pause():
    batch = batch_of([("other", 0.4, False), ("copy", 1, True)])
    paused = replace(batch, pauses=[each.step for each in batch.samples if not each.is_gpu_busy])
    assert shares.break_down([paused], 60).advice.startswith("Run that less often")


def test_a_loop_that_leaves_the_gpu_alone_is_told_so():
    assert "does not use the GPU" in breakdown_of(("forward", 1, False), reserved_bytes=0).verdict


def test_a_slow_loader_that_the_gpu_hides_is_not_the_limit():
    assert breakdown_of(("data", 0.8, True), ("forward", 1, True)).limit == "gpu"


HEALTHY = [("data", 0.05, False), ("forward", 0.3, True), ("backward", 1, True)]


@pytest.mark.parametrize(
    ("usual", "odd", "phase"),
    [
        ([("data", 0.05, False), ("other", 1, True)], [("data", 0.5, False), ("other", 1, True)], "data"),
        (
            [("forward", 0.3, True), ("communication", 1, False)],
            [("forward", 0.9, True), ("other", 1, True)],
            "forward",
        ),
        (HEALTHY, HEALTHY, None),
    ],
    ids=["the others wait with a busy GPU", "the others wait in a collective", "healthy"],
)
def test_the_straggler_is_the_one_that_the_others_wait_for(usual, odd, phase):
    for seed in range(0, 80, 4):
        found = stragglers.find(
            {rank: breakdown_of(*(odd if rank == 2 else usual), seed=seed + rank) for rank in range(4)}
        )
        assert {rank: each.phase for rank, each in found.items()} == ({2: phase} if phase else {})


@pytest.mark.parametrize(
    "damage",
    [
        {"microseconds": []},
        {"microseconds": [0] * 300},
        {"allocated_bytes": [0]},
        {"activities": []},
        {"start_time": -1},
    ],
)
def test_a_damaged_batch_is_refused(damage):
    whole = json.loads(to_json(batch_of(HEALTHY, causes={3: "a checkpoint"})))
    assert records.frame_of({"time": 1, "steps": [whole]}).steps == [batch_of(HEALTHY, causes={3: "a checkpoint"})]
    with pytest.raises(records.MALFORMED):
        records.frame_of({"time": 1, "steps": [whole | damage]})


def test_a_recording_keeps_the_steps_of_a_loop_that_ended_long_before_it(tmp_path, history, clock):
    encoder, batch = RecordingEncoder(), batch_of(HEALTHY, start=clock.now - 30)
    history.add_steps(batch)
    history.put("steps", StepStatus(count=301, step_seconds=0.1, with_pauses_seconds=0.1, end_time=batch.end_time))
    with (tmp_path / "run.gpudash").open("wb") as file:
        file.write(encoder.compressor.header({}))
        for _ in range(600):
            file.write(encoder.next_bytes(history))
            clock.now += 1
    assert len(gpudash.steps(source=tmp_path / "run.gpudash")) == 300


def test_a_released_recording_has_no_steps_and_says_so():
    assert "No step" in gpudash.time_breakdown(source=ROOT / "tests/released/version1.gpudash").verdict


def test_the_page_and_python_draw_the_same_band_and_it_loses_no_spike(node):
    luck = random.Random(0)
    points = [(tenth / 10, 900 if tenth == 123 else luck.randrange(10, 99)) for tenth in range(600)]
    floors = [(second + 0.05, None if second == 30 else 20) for second in range(5, 50) if not 35 < second < 43]
    code = """
    const { bandOutlines, withFloors } = await import("./core/band.js");
    const [rows, floors] = given.map((each) => each.map(([time, value]) => ({ time, low: value, high: value })));
    answer([withFloors(rows, floors).map(({ time, low }) => [time, low]), bandOutlines(rows, floors, [0, 60], 100)]);
    """
    line, outlines = band.with_floors(points, floors), list(band.outlines(points, floors))
    assert node(code, [points, floors]) == [list(map(list, each)) for each in (line, outlines)]
    assert {value for time, value in line if 5.05 <= time <= 29.05} == {20}
    assert (12, 900) in outlines
    assert [value for _, value in outlines].count(None) == 3
