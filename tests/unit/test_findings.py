import random

import pytest

from gpudash.analysis.findings import FindingDetector, Observation
from gpudash.model.gpu import Memory, Telemetry
from tests.support import MIB

noise = random.Random(0)
AT_ITS_CAP = Telemetry(
    throttle_reasons=("power cap",), sm_clock_mhz=1700, max_sm_clock_mhz=1980, utilization_percent=99
)


def times_of_findings(level_mib, seconds):
    examiner = FindingDetector("gpu")
    readings = (
        Observation(second, MIB * level_mib(second), Memory(), AT_ITS_CAP, {}) for second in range(1, seconds, 2)
    )
    return [reading.time for reading in readings if examiner.examine(reading)]


@pytest.mark.parametrize(
    "level_mib",
    [
        lambda _: noise.uniform(1000, 9000),
        lambda second: 1000 * min(second, 6),
        lambda second: 1000 + 4000 * (second // 5000),
    ],
    ids=["noise", "warm-up", "phases"],
)
def test_a_healthy_day_raises_none(level_mib):
    assert times_of_findings(level_mib, 86_400) == []


def test_steps_that_ramp_for_a_minute_are_not_taken_for_a_leak_again_and_again():
    assert max(times_of_findings(lambda second: 100 * (second % 60), 3600), default=0) < 70


@pytest.mark.parametrize(("mib_per_second", "within"), [(10, 20), (0.03, 1700)])
def test_a_leak_is_found_and_a_slow_one_too(mib_per_second, within):
    assert times_of_findings(lambda second: 1000 + mib_per_second * second, 2000)[0] < within
