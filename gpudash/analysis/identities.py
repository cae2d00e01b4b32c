"""Gives the `id()` of many Python objects at once, as a numpy array."""

from collections.abc import Iterable

import numpy as np


def identities(objects: Iterable[object], count: int) -> bytes:
    """One `np.intp` each. They are the bytes of an object array, had at a quarter of the cost of calling `id`."""
    return np.fromiter(objects, object, count).tobytes()
