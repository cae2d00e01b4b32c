"""A training script that knows nothing of gpudash. Lines in the file `orders.RANK` are executed between steps."""

import os
import time
from pathlib import Path

import torch

rank = int(os.environ.get("LOCAL_RANK", "0"))
torch.cuda.set_device(rank % torch.cuda.device_count())
model = torch.nn.Linear(256, 256).cuda()
optimizers = []  # a test adds one if it needs steps, since the first imports as much again as torch does
side, kept, step = torch.cuda.Stream(), [], 0
orders = Path(f"orders.{rank}")
while True:
    step += 1
    ballast = torch.empty((100 + 20 * (step % 10)) << 20, dtype=torch.uint8, device="cuda")
    with torch.cuda.stream(side):
        torch.cuda._sleep(int(1.41e9 * 0.03))
    model(torch.randn(8, 256, device="cuda")).sum().backward()
    for optimizer in optimizers:
        optimizer.step()
    if orders.exists():
        code = orders.read_text()
        orders.unlink()
        exec(code)
        orders.with_name(f"done.{rank}").touch()
    time.sleep(0.05)
