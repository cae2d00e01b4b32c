"""Tells from a frame's file whose code it is: the user's, a library's or torch's."""

import enum
import re

from gpudash.model.snapshot import Frame


class Owner(enum.IntEnum):
    """Whose code a frame is, from the most telling to the least."""

    USER = 0
    LIBRARY = enum.auto()
    TORCH = enum.auto()
    LAUNCHER = enum.auto()
    NATIVE = enum.auto()


_PYTHON = re.compile(r"\.(py[cwx]?|ipynb)$|^<.*>(\.\d+)?$")
_SCRIPT = re.compile(r"(^|/)[\w-]+ (\w+|<\w+>)$")  # a file with no extension, and a Python function's name
_GENERATED = re.compile(r"/torchinductor_|^<eval_with_key>")
_TORCH = re.compile(
    rf"-packages/(torch|triton|functorch)/|{_GENERATED.pattern}"
    r"|/torch/(_\w+|nn|optim|autograd|cuda|amp|utils|distributed|fx|functional|serialization|storage)(/|\.py$)"
)
_LAUNCHER = re.compile(
    r"-packages/(ipykernel|IPython|tornado|traitlets|debugpy|_pytest|pluggy)\b|^<frozen "
    r"|/([Ll]ib|lib64)/(python[\d.]+t?/(?!(site|dist)-packages/)|(runpy|threading|contextlib|asyncio)\b)"
)
PACKAGES = re.compile(r"/(site|dist)-packages/")


def path_of(frame: Frame) -> str:
    return frame.filename.replace("\\", "/")


def is_generated(frame: Frame) -> bool:
    """Gives whether torch wrote that code, as `torch.compile` does."""
    return bool(_GENERATED.search(path_of(frame)))


def owner_of(frame: Frame) -> Owner:
    path = path_of(frame)
    is_script = frame.line > 0 and _SCRIPT.search(f"{path} {frame.name}")
    if not (is_script or _PYTHON.search(path)):
        return Owner.NATIVE
    patterns = ((_TORCH, Owner.TORCH), (_LAUNCHER, Owner.LAUNCHER), (PACKAGES, Owner.LIBRARY))
    return next((owner for pattern, owner in patterns if pattern.search(path)), Owner.USER)
