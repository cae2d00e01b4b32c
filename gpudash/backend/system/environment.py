"""The environment variables that steer CUDA and torch, and where they conflict."""

import os
import re
from collections.abc import Callable, Mapping

from gpudash.backend import devices
from gpudash.backend.drivers.selected import driver
from gpudash.backend.settings import allocator_options, values
from gpudash.backend.torch import memory, torch_access
from gpudash.model.system import Fact, Section

_MATTERS = re.compile(
    r"(CUDA|CUBLAS|CUBLASLT|CUDNN|CUFFT|CUPTI|NCCL|PYTORCH|TORCH|TORCHINDUCTOR|TORCHDYNAMO|KINETO|GPUDASH)_\w+"
    r"|NVIDIA_(TF32_OVERRIDE|VISIBLE_DEVICES)|(OMP|MKL)_NUM_THREADS|LD_(LIBRARY_PATH|PRELOAD)"
)
_SECRET = re.compile(r"TOKEN|SECRET|PASSWORD|CREDENTIAL|_KEY")
_NATIVE_ONLY = ("max_split_size_mb", "garbage_collection_threshold", "roundup_power2_divisions", "expandable_segments")


def _allocator_conflict(name: str, text: str) -> str | None:
    in_force = next(each for each in allocator_options.VARIABLES if each in os.environ)
    if name != in_force:
        return None if text == os.environ[in_force] else f"is ignored, not merged, because {in_force} is set"
    if name not in allocator_options.variables_read():
        return f"is ignored: this torch reads only {allocator_options.VARIABLES[0]}"
    if odd := [name for name, value in allocator_options.parse(text).items() if value in ("true", "false")]:
        return f"has {odd[0]} in lower case, so CUDA will not start: torch takes only True and False"
    if not (torch := torch_access.loaded()) or not torch.backends.cuda.is_built():
        return None
    options, present = allocator_options.parse(text), values.read_all()
    if options.get("backend", "native") != memory.backend_name():
        return f"was changed after torch was imported, which fixed the {memory.backend_name()} allocator"
    if ignored := memory.why_not_native() and [option for option in _NATIVE_ONLY if option in options]:
        return f"has {', '.join(ignored)}, which only the native allocator uses"
    for option in allocator_options.DEFAULTS:
        asked, actual = allocator_options.configured(option), present[f"allocator.{option}"]
        if option in options and None not in (asked, actual) and asked != actual:
            return f"asks for {option}:{asked}, but it is {actual}: it was set too late, or changed since"
    if "garbage_collection_threshold" in options and present["allocator.memory_fraction"] == 1:
        return "sets garbage_collection_threshold, which does nothing without a memory fraction"
    return None


def _tf32_conflict(_name: str, text: str) -> str | None:
    present = values.read_all()
    is_wanted = present["cudnn.allow_tf32"] or present["matmul.precision"] not in (None, "highest")
    return (
        "turns TF32 off inside the libraries, though torch's settings allow it" if text == "0" and is_wanted else None
    )


def _visibility_conflict(_name: str, _text: str) -> str | None:
    inventory = driver.inventory()
    if not (torch_access.cuda_started() and inventory.is_whole and inventory.cards):
        return None
    predicted, is_provisional = driver.predict_order(inventory.cards, os.environ)
    actual = [device.uuid for device in devices.join(inventory) if device.index is not None]
    is_late = len(predicted) != len(actual) if is_provisional else [card.uuid for card in predicted] != actual
    return "was changed after CUDA started, so this process does not follow it" if is_late else None


def _when(pattern: str, conflict: str) -> Callable[[str, str], str | None]:
    return lambda _name, text: conflict if re.fullmatch(pattern, text) else None


_CONFLICTS: Mapping[str, Callable[[str, str], str | None]] = {
    **dict.fromkeys(allocator_options.VARIABLES, _allocator_conflict),
    "CUDA_VISIBLE_DEVICES": _visibility_conflict,
    "NVIDIA_TF32_OVERRIDE": _tf32_conflict,
    "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": _when("1", "turns TF32 on for matmuls, against torch's default"),
    "CUDA_LAUNCH_BLOCKING": _when("1", "makes the host wait for every kernel: good for debugging, and slow"),
    "PYTORCH_NO_CUDA_MEMORY_CACHING": _when("1", "turns the allocator's cache off, so it is slow and counts nothing"),
    "CUBLAS_WORKSPACE_CONFIG": _when(r"(?!(:\d+:\d+)+$).*", "is not of the form :4096:8"),
}


def _fact(name: str, text: str) -> Fact:
    conflict = _CONFLICTS[name](name, text) if name in _CONFLICTS else None
    value = "(hidden)" if _SECRET.search(name) else text.encode(errors="replace").decode()
    warning = conflict and f"{name} {conflict}."
    return Fact(key=f"environment.{name}", label=name, value=value, shown=(value or "(empty)",), warning=warning)


def section() -> Section:
    facts = tuple(_fact(name, text) for name, text in sorted(os.environ.items()) if _MATTERS.fullmatch(name))
    return Section(title="Environment", facts=facts, note=None if facts else "No variable steers CUDA or torch.")
