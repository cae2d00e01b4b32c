"""A job whose GPU memory stays as it is, while a thread takes optimizer steps on the CPU. Orders work as in job.py."""

import threading
import time
from pathlib import Path

import torch

kept = torch.empty(300 << 20, dtype=torch.uint8, device="cuda")
optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)])


def train():
    while True:
        optimizer.step()
        time.sleep(0.05)


threading.Thread(target=train, daemon=True).start()
orders = Path("orders.0")
while True:
    if orders.exists():
        code = orders.read_text()
        orders.unlink()
        exec(code)
        Path("done.0").touch()
    time.sleep(0.01)
