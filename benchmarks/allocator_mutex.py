"""How long other Python threads stop while one is inside a slow `cudaMalloc`. It needs the simulator."""

import os
import threading
import time

import torch

import gpudash

MALLOC_SECONDS = 0.5


def longest_pause():
    """Of this thread, while another allocates."""
    torch.cuda.empty_cache()
    allocating = threading.Thread(target=lambda: torch.empty(1 << 26, dtype=torch.uint8, device="cuda"))
    longest, last = 0.0, time.perf_counter()
    allocating.start()
    while allocating.is_alive():
        time.sleep(0.001)
        now = time.perf_counter()
        longest, last = max(longest, now - last), now
    return longest


def report(title):
    pause = max(longest_pause() for _ in range(5))
    print(f"{title}: {1000 * pause:.0f} ms, {pause / MALLOC_SECONDS:.2f} of the call")


def main():
    os.environ["CUDASIM_MALLOC_US"] = str(round(1e6 * MALLOC_SECONDS))
    torch.ones(1, device="cuda")
    report("unwatched")
    gpudash.start()
    time.sleep(3)
    report("watched")
    gpudash.settings["allocator.release_lock_on_cudamalloc"] = True
    report("watched, with release_lock_on_cudamalloc")


if __name__ == "__main__":
    main()
