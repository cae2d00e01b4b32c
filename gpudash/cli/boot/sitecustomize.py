"""`gpudash run` puts this folder on PYTHONPATH, so every Python that the command starts runs this first.

It is written so that even Python 2.7 can run it, and it leaves the real work to `_gpudash_boot`.
"""

import os
import sys

_folder, _ours = os.path.dirname(__file__), sys.modules.pop("sitecustomize")
_boot = __import__("_gpudash_boot") if sys.version_info >= (3, 10) else None
sys.path[:] = [entry for entry in sys.path if entry != _folder]
try:
    __import__("sitecustomize")  # the one that this hides
except ImportError as error:
    if getattr(error, "name", "sitecustomize") != "sitecustomize":
        raise
finally:
    sys.modules.setdefault("sitecustomize", _ours)
    if _boot:
        _boot.boot()
    elif os.environ.get("GPUDASH_RUN", "").partition(" ")[0] == str(os.getpid()):
        sys.stderr.write("gpudash: this process runs unwatched: gpudash needs Python 3.10 or newer.\n")
