"""`python -m tests.cudasim COMMAND...` runs a command on the simulator."""

import os
import sys

from tests import cudasim

if len(sys.argv) < 2:
    sys.exit(__doc__)
os.execvpe(sys.argv[1], sys.argv[1:], os.environ | cudasim.environment())
