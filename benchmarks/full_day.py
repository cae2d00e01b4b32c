"""Gives the sampler the largest history that two GPUs with four streams each can have."""

import random

import gpudash
from gpudash.live import lifecycle
from gpudash.model.feed import DETAIL_SECONDS

DAY_SECONDS = 24 * 60 * 60
_noise = random.Random(0)

# The seconds between samples, and a value that compresses no better than a real one.
SERIES = {
    "allocated_bytes": (0.1, lambda: 512 * _noise.randrange(1 << 27)),
    "reserved_bytes": (0.1, lambda: (2 << 20) * _noise.randrange(30000, 30100)),
    "peak_allocated_bytes": (0.5, lambda: 1 << 36),
    "used_bytes": (1, lambda: (2 << 20) * _noise.randrange(30000, 30100)),
    "total_bytes": (1, lambda: 80 << 30),
    "utilization_percent": (1, lambda: _noise.randrange(101)),
    "power_watts": (1, lambda: _noise.randrange(700_000) / 1000),
    "power_limit_watts": (1, lambda: 700),
    "temperature_celsius": (1, lambda: _noise.randrange(60, 80)),
} | {f"busy_share/{handle}": (0.4, lambda: round(_noise.randrange(13) / 12, 2)) for handle in range(4)}


def fill_history():
    history = lifecycle.require().history
    now = history.clock()
    for index, _ in enumerate(gpudash.devices()[:2]):
        for name, (period, value) in SERIES.items():
            age = DAY_SECONDS
            while age > 0:
                history.add(f"day-{index}/{name}", round(now - age, 3), value())
                age -= period * (0.5 + _noise.random()) if age < DETAIL_SECONDS else 2.5
