"""Runs first in every Python that a test starts, since `tests/conftest.py` puts this folder on PYTHONPATH.

Collecting garbage among torch's objects would take a third of its import, and as long again at the exit.
"""

import atexit
import gc
import sys

if not sys.flags.dev_mode:  # a test of the exit needs the real one, whose collections warn of unclosed files
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
