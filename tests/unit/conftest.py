import json
import shutil
import subprocess

import pytest

from gpudash.histories.store import HistoryStore
from gpudash.model.result import to_json
from gpudash.model.updates import DETAIL_SECONDS, TIERS
from tests.support import ROOT, cannot_run

PRELUDE = f"""
import {{ Store }} from "./core/store.js";
import {{ columnEdges, thinLane, thinLine }} from "./core/thin.js";
import {{ formatField }} from "./core/format.js";
import {{ readFileSync }} from "node:fs";
const given = JSON.parse(readFileSync(0));
const store = new Store({json.dumps({0: DETAIL_SECONDS} | dict(TIERS))});
const answer = (value) => console.log(JSON.stringify(value));
"""


@pytest.fixture
def node(tmp_path):
    if not shutil.which("node"):
        cannot_run("Node.js is not installed")
    folder = shutil.copytree(ROOT / "gpudash/widgets/static", tmp_path / "static")
    (folder / "package.json").write_text('{"type": "module"}')

    def run(code, given):
        (folder / "main.js").write_text(PRELUDE + code)
        return json.loads(subprocess.check_output(["node", folder / "main.js"], input=to_json(given)))

    return run


class Clock:
    def __init__(self):
        self.now = 1_700_000_000.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def history(clock):
    return HistoryStore(clock)
