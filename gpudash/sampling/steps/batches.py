"""Puts timed steps and their stack samples together, as the batches that a history keeps."""

import bisect
from collections import deque
from collections.abc import Iterator, Sequence

from gpudash.analysis.steps.outliers import UsualStep
from gpudash.model.steps import Activity, StackSample, StepBatch
from gpudash.sampling.steps.stacks import Delay, TimedSample
from gpudash.sampling.steps.timer import TimedStep


def unbroken_runs(steps: Sequence[TimedStep]) -> Iterator[Sequence[TimedStep]]:
    """Splits the steps wherever one does not start at the end of the one before."""
    breaks = [place for place in range(1, len(steps)) if steps[place].start != steps[place - 1].end]
    for first, end in zip([0, *breaks], [*breaks, len(steps)], strict=True):
        yield steps[first:end]


class BatchBuilder:
    """Builds batches. It takes their samples and delays off the two queues, where those of later steps stay."""

    def __init__(self, samples: deque[TimedSample], delays: deque[Delay], clock_offset: float) -> None:
        self._samples, self._delays, self._clock_offset = samples, delays, clock_offset
        self.usual = UsualStep()

    def build(
        self, steps: Sequence[TimedStep], *, reserved_bytes: int | None, is_throttled: bool, is_distributed: bool
    ) -> StepBatch:
        microseconds = [round((each.end - each.start) * 1e6) or 1 for each in steps]
        activities, samples = self._take_samples(steps)
        self.usual.add_times(microseconds)
        self.usual.add_activities(
            activities[each.activity] for each in samples if microseconds[each.step] <= self.usual.limit
        )
        causes = {}
        for place in [place for place, length in enumerate(microseconds) if length > self.usual.limit]:
            step, seen = steps[place], [activities[each.activity] for each in samples if each.step == place]
            events = [each.cause for each in list(self._delays) if each.since < step.end and step.start < each.until]
            causes[place] = self.usual.explain(microseconds[place], seen, events or ["throttling"] * is_throttled)
        while self._delays and self._delays[0].until < steps[-1].end:
            self._delays.popleft()
        return StepBatch(
            first_index=steps[0].number,
            start_time=round(steps[0].start + self._clock_offset, 6),
            microseconds=microseconds,
            allocated_bytes=[each.allocated_bytes for each in steps],
            reserved_bytes=reserved_bytes,
            skipped=[place for place, each in enumerate(steps) if each.was_skipped],
            causes=causes,
            activities=activities,
            samples=samples,
            is_distributed=is_distributed,
        )

    def _take_samples(self, steps: Sequence[TimedStep]) -> tuple[list[Activity], list[StackSample]]:
        places: dict[Activity, int] = {}
        samples = []
        while self._samples and self._samples[0].time < steps[-1].end:
            sample = self._samples.popleft()
            place = bisect.bisect(steps, sample.time, key=lambda step: step.end)
            if (passed := sample.time - steps[place].start) >= 0:
                position = round(passed / (steps[place].end - steps[place].start), 3)
                activity = places.setdefault(sample.activity, len(places))
                samples.append(StackSample(place, position, activity, sample.is_gpu_busy, sample.allocated_bytes))
        return list(places), samples
