"""Two recordings that one process makes, one after the other."""

import gpudash
from tests.clock import advance, skipping
from tests.cuda.helpers import block
from tests.support import MIB


def test_a_peak_is_the_recordings_own_or_is_not_judged(tmp_path):
    import torch

    def recorded(name, spike_mib):
        with gpudash.record(tmp_path / name):
            advance(1)
            block(spike_mib)
            advance(1)
        return tmp_path / name

    skipping.stop()
    block(900)
    torch.cuda.reset_peak_memory_stats()
    first, hidden = recorded("first", 100), recorded("hidden", 100)
    assert "only sampled" in gpudash.diff_runs(hidden, first).regressions()[0]
    gpudash.start()
    torch.cuda.reset_peak_memory_stats()
    peak = (diff := gpudash.diff_runs(first, recorded("second", 100))).figures[0]
    assert (peak.before, peak.after, diff.regressions(0)) == (100 * MIB, 100 * MIB, [])
