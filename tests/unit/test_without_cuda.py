"""On whichever build of torch is installed, with no simulator and no GPU in sight."""

import os
import subprocess
import sys

SCRIPT = """
import time, gpudash, torch
gpudash.show()
model = torch.nn.Linear(8, 8)
with gpudash.mark("step"), gpudash.profile() as trace:
    model(torch.ones(8)).sum().backward()
assert "no kernels" in trace.verdict
assert gpudash.settings.update(matmul_precision="high") and torch.get_float32_matmul_precision() == "high"
assert torch.__version__ in gpudash.system().to_markdown()
repr([gpudash.settings, gpudash.settings.describe(), gpudash.devices(), gpudash.findings(), gpudash.last_oom()])
for name in "telemetry memory streams history breakdown holders spans snapshot release_cublas_workspaces".split():
    try:
        repr(getattr(gpudash, name)())
    except gpudash.GpudashError:
        pass
time.sleep(3)
notices = gpudash.sampling.lifecycle.require().history.parts()["notices"]
assert notices and not any("Reading" in each.text for each in notices), notices
"""


def test_every_call_gives_a_result_or_our_error():
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    run = subprocess.run([sys.executable, "-c", SCRIPT], env=environment, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr
