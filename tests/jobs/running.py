import ast
import contextlib
import subprocess
import sys
from pathlib import Path

import psutil

import gpudash
from tests.support import eventually, on_simulator

SCRIPT = Path(__file__).with_name("job.py")
RUN = (sys.executable, "-m", "gpudash", "run")


def finish(folder, *command, **variables):
    done = subprocess.run(
        command, cwd=folder, env=on_simulator(**variables), input="typed", capture_output=True, text=True, check=False
    )
    return done.returncode, done.stdout, done.stderr


class Running:
    """`gpudash run ARGUMENTS` on the simulator."""

    def __init__(self, folder, *arguments, **variables):
        self.folder, self.log = folder, folder / "job.log"
        with self.log.open("w") as log:
            command = [*RUN, *map(str, arguments)]
            self.process = psutil.Popen(
                command, cwd=folder, env=on_simulator(**variables), stdout=log, stderr=subprocess.STDOUT
            )
        self.pid = self.process.pid

    def _still_running(self):
        assert self.process.poll() is None, self.log.read_text()
        return True

    def training_jobs(self, count=1):
        def found():
            jobs = self._still_running() and gpudash.jobs()
            return sum(bool(job.reserved_bytes and job.reserved_bytes > 200 << 20) for job in jobs) == count and jobs

        return eventually(found, seconds=120)

    def order(self, code, rank=0):
        (self.folder / "draft").write_text(code)
        (self.folder / "draft").rename(self.folder / f"orders.{rank}")

    def execute(self, code, rank=0):
        done = self.folder / f"done.{rank}"
        self.order(code, rank)
        eventually(lambda: self._still_running() and done.exists(), seconds=120)
        done.unlink()

    def add_optimizer(self):
        self.execute("optimizers.append(torch.optim.SGD(model.parameters(), lr=0.1))")

    def evaluate(self, expression, rank=0):
        self.execute(f"Path('value').write_text(repr({expression}))", rank)
        return ast.literal_eval((self.folder / "value").read_text())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with contextlib.suppress(psutil.NoSuchProcess):
            for process in [*self.process.children(recursive=True), self.process]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
        self.process.wait()
