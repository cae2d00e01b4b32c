"""TF32. Torch keeps it twice, in old flags and a new tree, and the old getters raise when the two disagree.

An older torch has only the flags.
"""

from typing import Literal

from gpudash.backend.settings.spec import Restore
from gpudash.backend.torch import features, torch_access
from gpudash.backend.torch.torch_access import fp32_precision, set_fp32_precision

_TREE = {"generic": ("all",), "cuda": ("all", "matmul", "conv", "rnn"), "mkldnn": ("all", "matmul", "conv", "rnn")}


def _has_tree() -> bool:
    return not torch_access.lacks(features.FP32_PRECISION)


def matmul_level() -> str:
    if _has_tree() and fp32_precision("cuda", "matmul") != "tf32":
        return "highest"
    try:
        return str(torch_access.load().get_float32_matmul_precision())
    except RuntimeError:  # only the old flag can tell "medium" from "high"; on a GPU both mean TF32
        return "high"


def cudnn_allowed() -> bool:
    return fp32_precision("cuda", "conv") == "tf32" if _has_tree() else torch_access.load().backends.cudnn.allow_tf32


def is_mixed() -> bool:
    torch = torch_access.load()
    try:
        torch.get_float32_matmul_precision()
        _ = torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32
    except RuntimeError:
        return True
    return False


def mixed_state_note() -> str | None:
    if is_mixed():
        return "Mixed state: torch's old and new TF32 flags disagree, so its old getters raise. Any change mends it."
    if not _has_tree():
        return None
    parents = {"backends": fp32_precision("generic", "all"), "cudnn": fp32_precision("cuda", "all")}
    governing = [f"{owner}.fp32_precision is {value!r}" for owner, value in parents.items() if value != "none"]
    return f"{' and '.join(governing)}, which a change here clears." if governing else None


def write(level: str, *, cudnn: bool) -> None:
    """Sets both, from any prior state, so that every getter works afterwards."""
    torch = torch_access.load()
    torch.backends.cudnn.allow_tf32 = cudnn  # raises, before anything has changed, if the flags are frozen
    if not _has_tree():
        torch.set_float32_matmul_precision(level)
        return
    on_cpu = {operation: fp32_precision("mkldnn", operation) for operation in ("conv", "rnn")}
    for backend in ("generic", "cuda", "mkldnn"):
        set_fp32_precision(backend, "all", "none")  # a "tf32" parent would override a leaf that is off
    for operation, precision in on_cpu.items():
        set_fp32_precision("mkldnn", operation, precision)
    torch.set_float32_matmul_precision(level)
    set_fp32_precision("mkldnn", "matmul", "none")  # or the user's next allow_tf32 breaks the level's getter
    if level == "highest":
        set_fp32_precision("cuda", "matmul", "none")
    torch.backends.cudnn.allow_tf32 = cudnn


def _tree() -> dict[tuple[str, str], str]:
    nodes = [(backend, name) for backend, names in _TREE.items() for name in names] if _has_tree() else []
    return {node: fp32_precision(*node) for node in nodes}


def keep(whose: Literal["matmul", "cudnn"]) -> Restore:
    """Gives a function that restores one TF32 setting, along with the parents, the CPU's leaves and cuDNN's RNNs, which
    `write` moves.

    The other setting is left alone.
    """
    level, cudnn, tree = matmul_level(), cudnn_allowed(), _tree()

    def restore() -> None:
        if whose == "matmul" and cudnn_allowed() != cudnn:
            write(level, cudnn=not cudnn)
        elif whose == "cudnn" and matmul_level() != level:
            write(matmul_level(), cudnn=cudnn)
        elif (matmul_level(), cudnn_allowed(), _tree()) != (level, cudnn, tree):
            write(level, cudnn=cudnn)
            for node, precision in tree.items():
                if fp32_precision(*node) != precision:
                    set_fp32_precision(*node, precision)

    return restore
