"""`gpudash run` puts this folder on PYTHONPATH, so every Python that the command starts runs this first.

It must work in any Python, with or without gpudash, and leave no trace but a thread.
"""

import importlib
import os
import sys
import threading
import time

_VARIABLE = "GPUDASH_RUN"
_OWNER_VARIABLE = "GPUDASH_RUN_OWNER"
_LOOK_SECONDS = 0.5


def _run_the_shadowed_one() -> None:
    folder, ours = os.path.dirname(__file__), sys.modules.pop("sitecustomize")  # noqa: PTH120 - pathlib loads much more
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    try:
        importlib.import_module("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


def _start() -> None:
    try:
        importlib.import_module("gpudash.cli.watched").start()
    except Exception as error:
        sys.stderr.write(f"gpudash: this process runs unwatched: {error}\n")


def _start_with_cuda() -> None:
    """For launchers, tools and workers, most of which never use a GPU."""
    while not getattr(sys.modules.get("torch.cuda"), "is_initialized", bool)():
        time.sleep(_LOOK_SECONDS)
    if not getattr(sys.modules.get("torch.utils.data"), "get_worker_info", bool)():
        _start()


def _boot() -> None:
    # The script is its own process or a rank. A child inherits its parent's rank, and so is neither.
    rank = os.environ.get("LOCAL_RANK")
    is_script = os.environ[_VARIABLE].startswith(f"{os.getpid()} ")
    is_rank = rank is not None and rank != os.environ.get(_OWNER_VARIABLE)
    if rank is not None:
        os.environ[_OWNER_VARIABLE] = rank
    if is_script or is_rank:
        _start()
    else:
        threading.Thread(target=_start_with_cuda, name="gpudash-waiting", daemon=True).start()


try:
    _run_the_shadowed_one()
finally:
    if _VARIABLE in os.environ:
        _boot()
