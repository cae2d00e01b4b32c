"""The notebooks for five tasks, on the real distilgpt2."""

import nbformat
import pytest
from nbclient import NotebookClient

from tests.support import ROOT, on_simulator

FINDINGS = {
    "find-a-leak": ["In[3]:6 evaluate", "del losses", "mended"],
    "recover-from-an-oom": ["Cause: capacity", "a smaller batch", "gpudash.release_tracebacks()", "GiB freed"],
    "compare-settings": ["baseline", "torch.set_float32_matmul_precision('high')"],
    "watch-a-script": ["python train.py", "parameters", "matmul.precision"],
    "will-it-fit": [
        "as a real run confirmed",
        "a prediction for a GPU of 24.00 GiB",
        "Start the run with PYTORCH_ALLOC_CONF=expandable_segments:True",
        "It would have run out of memory",
        "peak_increase_bytes",
        "autocast",
    ],
}


@pytest.mark.parametrize("name", FINDINGS)
def test_the_notebook_finds_what_it_says(name):
    notebook = nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", 4)
    client = NotebookClient(notebook, resources={"metadata": {"path": ROOT / "notebooks"}})
    client.execute(env=on_simulator(USE_HUB_KERNELS="NO"))
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    shown = "\n".join(each.get("text") or each.get("data", {}).get("text/plain", "") for each in outputs)
    assert [words for words in FINDINGS[name] if words not in shown] == []
