import pytest

import gpudash
from tests.jobs.running import SCRIPT, Running


def test_steps_of_an_attached_job_are_captured(tmp_path):
    with Running(tmp_path, SCRIPT) as job:
        job.training_jobs()
        job.add_optimizer()
        assert gpudash.last_trace(source=job.pid) is None
        trace = gpudash.profile_steps(2, source=job.pid)
        trace.save(tmp_path / "trace.json")
        assert (tmp_path / "trace.json").read_text().count('"aten::randn"') == 2
        assert gpudash.last_trace(source=job.pid).name == trace.name
        job.execute("import gpudash; gpudash.publish(read_only=True)")
        with pytest.raises(gpudash.ReadOnlyError):
            gpudash.profile_steps(source=job.pid)
