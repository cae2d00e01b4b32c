"""The whole cost of gpudash and of TraceML on one loop. The argument is the folder of the peers' programs."""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

LOOP = Path(__file__).parent.absolute() / "peers" / "traced_loop.py"
ROUNDS = 3


def main(peers):
    commands = {
        "nothing": [sys.executable, LOOP],
        "gpudash": [sys.executable, "-m", "gpudash", "run", LOOP],
        "traceml": [Path(peers, "traceml").absolute(), "run", LOOP, "--args"],
    }
    results = {tool: [] for tool in commands}
    with tempfile.TemporaryDirectory() as folder:
        for tool in [*commands] * ROUNDS:
            out = Path(folder, f"{tool}{len(results[tool])}.json")
            subprocess.run([*commands[tool], tool, out], cwd=folder, check=True, capture_output=True)
            results[tool].append(json.loads(out.read_text()))
    alone = statistics.median(step for step, _ in results.pop("nothing"))
    for tool, rounds in results.items():
        steps, others = zip(*rounds, strict=True)
        ratios = sorted(step / alone for step in steps)
        print(
            f"{tool}: a step of {1000 * alone:.2f} ms takes {statistics.median(ratios):.2f} times as long "
            f"({ratios[0]:.2f} to {ratios[-1]:.2f}), and its threads and processes take "
            f"{statistics.median(others):.2%} of a core"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
