"""`gpudash run` puts this folder on PYTHONPATH, so every Python that the command starts runs this first.

It must work in any Python, with or without gpudash, and import little where it has nothing to do.
"""

import importlib
import os
import sys
import threading
import time

_VARIABLE = "GPUDASH_RUN"
_OWNER_VARIABLE = "GPUDASH_RUN_OWNER"
_LOOK_SECONDS = 0.2  # importing torch takes longer


def _run_the_shadowed_one() -> None:
    folder, ours = os.path.dirname(__file__), sys.modules.pop("sitecustomize")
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


def _start_before_the_script() -> None:
    """A module beside the script may have the name of one that we import, such as `queue.py`, and must still win."""
    before = set(sys.modules)
    _start()
    folder = os.getcwd() if sys.argv[0] in ("-m", "-c", "") else os.path.dirname(os.path.realpath(sys.argv[0]))
    for name in sys.modules.keys() - before:
        top = os.path.join(folder, name.partition(".")[0])
        if not name.startswith("gpudash") and (os.path.exists(f"{top}.py") or os.path.exists(f"{top}/__init__.py")):
            del sys.modules[name]


def _start_unless_a_worker() -> None:
    if not getattr(sys.modules.get("torch.utils.data"), "get_worker_info", bool)():
        _start()


def _start_with_cuda() -> None:
    """For launchers, tools and workers, most of which never use a GPU. Torch calls back before its first allocation."""
    while (when_cuda_starts := getattr(sys.modules.get("torch.cuda"), "_lazy_call", None)) is None:
        time.sleep(_LOOK_SECONDS)
    when_cuda_starts(_start_unless_a_worker)


def _boot() -> None:
    script_pid, rank = os.environ[_VARIABLE].partition(" ")[0], os.environ.get("LOCAL_RANK")
    # A rank's children inherit its variable, and a script can set it for itself, so only a launcher's counts.
    is_rank = script_pid == "0" and rank is not None and rank != os.environ.get(_OWNER_VARIABLE)
    is_worker = any(word.startswith("from multiprocessing.") for word in getattr(sys, "orig_argv", ()))
    if rank is not None:
        os.environ[_OWNER_VARIABLE] = rank
    if script_pid == str(os.getpid()) or (is_rank and not is_worker):
        _start_before_the_script()
    else:
        threading.Thread(target=_start_with_cuda, name="gpudash-waiting", daemon=True).start()


try:
    _run_the_shadowed_one()
finally:
    if _VARIABLE in os.environ:
        _boot()
