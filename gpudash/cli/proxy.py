"""The entry point for jupyter-server-proxy, which puts a gpudash tile in JupyterLab's Launcher."""

import secrets
import sys
from pathlib import Path


def launcher_entry() -> dict[str, object]:
    """Tells jupyter-server-proxy how to start `gpudash serve`.

    Jupyter authenticates the user. The token keeps the machine's other users off the port behind the proxy.
    """
    token = secrets.token_hex(24)
    options = ["--port={port}", "--base-url={base_url}gpudash/", "--prefix-stripped", "--no-browser"]
    return {
        "command": [sys.executable, "-m", "gpudash", "serve", *options],
        "environment": {"GPUDASH_TOKEN": token},  # other users can read a command line
        "request_headers_override": {"Authorization": f"token {token}"},
        "timeout": 60,
        "launcher_entry": {"title": "gpudash", "icon_path": str(Path(__file__).with_name("icon.svg"))},
    }
