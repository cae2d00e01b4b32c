"""Times one call. Unlike `timeit`, it leaves the garbage collector on, as it is for a user."""

import time


def seconds_of(call, *arguments):
    start = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - start
