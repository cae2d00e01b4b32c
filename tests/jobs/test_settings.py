import pytest

import gpudash
from tests.jobs.running import SCRIPT, Running
from tests.support import eventually


def test_a_jobs_settings_and_system_can_be_read_and_changed(tmp_path):
    with Running(tmp_path, SCRIPT) as job:
        job.training_jobs()
        job.add_optimizer()
        settings, there = gpudash.settings, {"source": job.pid}
        made = settings.update({"cudnn.benchmark": True, "cpu.flush_denormal": True}, **there)
        assert [change.key for change in made] == ["cudnn.benchmark", "cpu.flush_denormal"]
        eventually(lambda: job.evaluate("(torch.backends.cudnn.benchmark, float('1e-300') * 1e-10)") == (True, 0))
        assert "torch.set_flush_denormal(True)" in settings.export(**there)
        assert "cudnn.benchmark" not in [change.key for change in settings.preset("fastest", **there)]
        system = gpudash.system(**there)
        assert (system["gpu.has_context"], system["setting.cudnn.benchmark"]) == ((True, False), True)
        assert (system["thread.device"], settings.clear_cufft_plans(**there)) == (0, 0)
        settings.undo(**there)
        eventually(lambda: not any(setting.is_changed for setting in settings.describe(**there)))
        with pytest.raises(gpudash.InvalidArgumentError, match="no preset"):
            settings.preset("best", **there)
