"""`python -m gpudash.demo FILE` records the workload on cuda:0. That is how the bundled recording is made."""

import sys
import threading
from pathlib import Path

from gpudash.demo import workload
from gpudash.recording.recorder import Recorder

if len(sys.argv) != 2:
    sys.exit(__doc__)
with Recorder(Path(sys.argv[1]), overwrite=False):
    stop = threading.Event()
    threading.Timer(3 * workload.CYCLE_SECONDS, stop.set).start()
    workload.run(0, stop)
