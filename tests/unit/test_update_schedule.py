import pytest

from gpudash.model.updates import SLOW_TICK_SECONDS, TICK_SECONDS
from gpudash.notebook.sender import UpdateSchedule


def test_updates_slow_down_ten_seconds_into_a_cell_and_speed_up_at_its_end(clock, monkeypatch):
    monkeypatch.setattr("gpudash.model.clock.now", clock)
    pace = UpdateSchedule()

    def periods(count, *, may_slow_down):
        for _ in range(count):
            clock.now = pace.due
            pace.advance(may_slow_down=may_slow_down)
            yield pytest.approx(pace.due - clock.now, abs=1e-3)

    assert list(periods(20, may_slow_down=False)) == [TICK_SECONDS] * 20
    assert list(periods(13, may_slow_down=True)) == [TICK_SECONDS] * 11 + [SLOW_TICK_SECONDS] * 2
    assert list(periods(1, may_slow_down=False)) == [TICK_SECONDS]
