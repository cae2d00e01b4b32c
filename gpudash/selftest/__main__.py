"""The child process for one check: `python -m gpudash.selftest NAME INDEX [fill]`. Its last line is the outcome."""

import json
import sys

from gpudash.selftest.checks import Target, run_check

name, index, *options = sys.argv[1:]
outcome = run_check(name, Target(int(index), may_fill="fill" in options))
sys.stdout.write(f"\n{json.dumps(outcome._asdict())}\n")
