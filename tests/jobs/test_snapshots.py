import contextlib
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import gpudash
from gpudash.sources.published import attach
from tests.jobs.running import SCRIPT, Running
from tests.support import MIB, eventually, send

IS_RECORDING = "torch._C._cuda_isHistoryEnabled()"
SEGMENT_SIZES = "[segment['total_size'] for segment in torch.cuda.memory_snapshot()]"


@pytest.mark.swallows("ZeroDivisionError")
def test_a_job_is_recorded_snapshotted_and_emptied_from_outside(tmp_path):
    with Running(tmp_path, SCRIPT) as job:
        job.training_jobs()
        before = gpudash.snapshot(source=job.pid)
        with gpudash.record_allocations(source=job.pid) as recording:
            for _ in range(8):
                job.execute("kept.append(torch.empty(4 << 20, dtype=torch.uint8, device='cuda'))")
        assert {each.site: each.change_bytes for each in recording.snapshot().diff(before)}[
            "<string>:1 <module>"
        ] == 32 * MIB
        eventually(lambda: not job.evaluate(IS_RECORDING))

        # On a stream of its own, or the job's next step could move into the cached segment and pin it.
        job.execute("with torch.cuda.stream(side): torch.empty(900 << 20, dtype=torch.uint8, device='cuda')")
        assert 900 * MIB in job.evaluate(SEGMENT_SIZES)
        with contextlib.closing(attach(job.pid)) as attached:
            assert send(attached, {"do": "block_map"})
            send(attached, {"do": "empty_cache", "device": 0})
        assert 900 * MIB not in job.evaluate(SEGMENT_SIZES)

        with contextlib.closing(attach(job.pid)) as attached:
            job.execute("torch.cuda.empty_cache = lambda: time.sleep(3) or 1 / 0")
            with ThreadPoolExecutor() as pool:
                slow, start = pool.submit(send, attached, {"do": "empty_cache"}), attached.update_since(None).upto
                eventually(lambda: attached.update_since(None).upto > start + 1)
                assert not slow.done()
            assert "ZeroDivisionError" in str(slow.exception())

        code = f"import gpudash; r = gpudash.record_allocations(source={job.pid}); print(flush=True); input()"
        with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as viewer:
            viewer.stdout.readline()
            assert job.evaluate(IS_RECORDING)
            viewer.kill()
        eventually(lambda: not job.evaluate(IS_RECORDING))


def test_a_read_only_job_gives_snapshots_and_refuses_changes(tmp_path):
    with Running(tmp_path, "--read-only", SCRIPT) as job:
        job.training_jobs()
        assert gpudash.snapshot(source=job.pid).summary().allocated_bytes > 100 * MIB
        with pytest.raises(gpudash.UnavailableError, match="read-only"):
            gpudash.record_allocations(source=job.pid)
        with (
            contextlib.closing(attach(job.pid)) as attached,
            pytest.raises(gpudash.UnavailableError, match="read-only"),
        ):
            send(attached, {"do": "empty_cache", "device": 0})
