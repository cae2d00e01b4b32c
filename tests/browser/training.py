"""A training cell that a test can look into and end, through files."""

import json

from tests.support import eventually

_KEYS = ("cudnn.benchmark", "matmul.precision", "attention.flash")
_LOOP = """
import json, os, time, torch
from pathlib import Path
folder = Path({folder!r})
model = torch.nn.Linear(256, 256).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
side, step = torch.cuda.Stream(), 0
while not (folder / "stop").exists():
    step += 1
    ballast = torch.empty((100 + 20 * (step % 10)) << 20, dtype=torch.uint8, device="cuda")
    with torch.cuda.stream(side):
        torch.cuda._sleep(int(1.41e9 * 0.03))
    model(torch.randn(8, 256, device="cuda")).sum().backward()
    if not (folder / "no-steps").exists():
        optimizer.step()
    if (order := folder / "order").exists():
        exec(order.read_text())
        order.unlink()
    (folder / "draft").write_text(json.dumps({{key: gpudash.settings[key] for key in {keys!r}}}))
    (folder / "draft").rename(folder / "settings")
    time.sleep(0.05)
"""


class Training:
    def __init__(self, folder):
        self.folder = folder
        self.code = _LOOP.format(folder=str(folder), keys=_KEYS)

    def sees(self, key):
        """The value that the loop last read from torch."""
        eventually((self.folder / "settings").exists, seconds=90)
        return json.loads((self.folder / "settings").read_text())[key]

    def execute(self, code):
        """Inside the loop."""
        (self.folder / "order-draft").write_text(code)
        (self.folder / "order-draft").rename(self.folder / "order")
        eventually(lambda: not (self.folder / "order").exists(), seconds=90)

    def hold_optimizer(self):
        self.execute("(folder / 'no-steps').touch()")

    def release_optimizer(self):
        (self.folder / "no-steps").unlink()

    def stop(self):
        (self.folder / "stop").touch()
