"""Made-up recordings, written by the real encoder."""

import random

from gpudash.analysis.steps import shares
from gpudash.histories.store import HistoryStore
from gpudash.model.gpu import Device, Memory
from gpudash.model.settings import Setting
from gpudash.model.steps import Activity, StackSample, StepBatch
from gpudash.model.updates import Mark
from gpudash.recording.recorder import RecordingEncoder
from tests.support import MIB

START = 1_800_000_000.0
_ACTIVITIES = [Activity(phase, "", "train.py", 1, "train.py:1") for phase in ("data", "forward")]


def _batch(luck, start, first_index, *, data_seconds, steady_mib, noise, pause_seconds):
    """Ten steps, each a wait for data and then 0.1 s of work."""
    whole = 0.1 + data_seconds
    places = [(step, luck.random()) for step in range(10)]
    return StepBatch(
        first_index=first_index,
        start_time=start,
        microseconds=[
            round(1e6 * whole * luck.lognormvariate(0, noise) + 1e6 * pause_seconds * (step == 9)) for step in range(10)
        ],
        pauses=[9] if pause_seconds else [],
        allocated_bytes=[steady_mib * MIB] * 10,
        activities=_ACTIVITIES,
        samples=[StackSample(step, at, int(works := at * whole > data_seconds), works, 0) for step, at in places],
    )


def recorded(
    path,
    *,
    peak_mib=1000,
    batches=30,
    rank=None,
    seed=0,
    marks=(),
    is_killed=False,
    sampled_mib=None,
    benchmark=False,
    torch="2.6",
    **steps,
):
    """`marks` are pairs of a kind and seconds from the start. With no `batches` it has memory and no steps."""
    now, luck, encoder = START, random.Random(seed), RecordingEncoder()
    steps = {"data_seconds": 0.02, "steady_mib": 400, "noise": 0.05, "pause_seconds": 0} | steps
    history = HistoryStore(lambda: now)
    history.put("devices", [Device(index=0, nvml_index=0, name="Test GPU", uuid="GPU-1", key="1")])
    history.put("software", {"torch": torch, "driver": "580"})
    about = {"choices": (), "group": "", "label": "", "help": ""}
    history.put("setting/cudnn.benchmark", Setting(key="cudnn.benchmark", value=benchmark, default=False, **about))
    pieces = [encoder.compressor.header({"rank": rank}), encoder.next_bytes(history)]
    history.put("memory/1", Memory(peak_allocated_bytes=peak_mib * MIB, peak_reserved_bytes=(peak_mib + 100) * MIB))
    history.add("1/allocated_bytes", now, (sampled_mib or peak_mib) * MIB)
    history.add("1/reserved_bytes", now, (peak_mib + 100) * MIB)
    for kind, seconds in marks:
        history.mark(Mark(time=START + seconds, kind=kind, text="<b>it</b>", device_key="1"))
    for number in range(batches or 5):
        batch = _batch(luck, now, 10 * number, **steps)
        now = batch.end_time
        history.add("1/allocated_bytes", now, steps["steady_mib"] * MIB)
        if batches:
            history.add_steps(batch)
        pieces.append(encoder.next_bytes(history))
    if batches:
        history.put("time_breakdown", shares.break_down(history.step_batches(), 60))
    pieces += [encoder.next_bytes(history), b"" if is_killed else encoder.compressor.end(now)]
    path.write_bytes(b"".join(pieces))
    return path
