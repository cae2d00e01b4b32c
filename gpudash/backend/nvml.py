"""NVML calls, with failures in words, and the list of the machine's GPUs."""

import contextlib
from dataclasses import dataclass, field
from typing import Any

import pynvml

from gpudash.backend.worker import Worker
from gpudash.model import clock

NOT_ANSWERING = "NVML is not answering"

_RESCAN_SECONDS = 30.0
_RETRY_SECONDS = 5.0
_CARD_PATIENCE_SECONDS = 2.0
_SCAN_PATIENCE_SECONDS = 5.0  # without persistence mode, NVML takes seconds to start

# The numbers are those of nvml.h, since an old pynvml lacks some of their names.
NOT_SUPPORTED, _NO_PERMISSION, _DRIVER_NOT_LOADED, _LIBRARY_NOT_FOUND = 3, 4, 9, 12
_FUNCTION_NOT_FOUND, _GPU_IS_LOST, _LIBRARY_MISMATCH, _ARGUMENT_VERSION_MISMATCH = 13, 15, 18, 25
TOO_NEW = (_FUNCTION_NOT_FOUND, _ARGUMENT_VERSION_MISMATCH, None)
"""The codes of a call that this driver or this pynvml does not know."""

_REASONS = {
    _LIBRARY_NOT_FOUND: "no NVIDIA driver is installed (its NVML library was not found)",
    _DRIVER_NOT_LOADED: "the NVIDIA driver is not loaded, or it found no GPU",
    _LIBRARY_MISMATCH: (
        "NVML reports a driver and library version mismatch, as after a driver update; a reboot usually mends it"
    ),
    NOT_SUPPORTED: "not supported by this GPU or driver",
    _FUNCTION_NOT_FOUND: "this driver is too old to report it",
    _NO_PERMISSION: "this user may not read it",
    _GPU_IS_LOST: "the GPU is lost: it has fallen off the bus or needs a reset",
}
_MEANS_NO_GPU = (_LIBRARY_NOT_FOUND, _DRIVER_NOT_LOADED)


class NvmlError(Exception):
    """A failed call. It never leaves the backend: its text becomes the reason for a missing value."""

    def __init__(self, reason: str, code: int | None = None) -> None:
        super().__init__(reason)
        self.code = code


def named(name: str) -> Any:
    """One of pynvml's functions or constants."""
    if not hasattr(pynvml, name):
        raise NvmlError(f"the installed pynvml has no {name}; a newer nvidia-ml-py has")
    return getattr(pynvml, name)


def call(function: str, *arguments: object) -> Any:
    """Every NVML call goes through here. Any of them can hang, so only workers make them."""
    found = named(function)
    try:
        answer = found(*arguments)
        return answer.decode() if isinstance(answer, bytes) else answer  # an old pynvml gives text as bytes
    except pynvml.NVMLError as error:
        raise NvmlError(_REASONS.get(error.value) or f"NVML failed: {error}", error.value) from None
    except UnicodeDecodeError:
        raise NvmlError("the driver gave text that is not UTF-8") from None
    except Exception as error:  # such as an old pynvml's, which takes fewer arguments
        raise NvmlError(f"{function} failed: {error}") from None


@dataclass(frozen=True)
class Card:
    """A GPU or a MIG slice in NVML's list."""

    index: int
    handle: Any = field(compare=False)
    uuid: str | None
    name: str | None
    parent: "Card | None" = None
    in_mig_mode: bool = False
    missing: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Inventory:
    cards: tuple[Card, ...] = ()
    driver_version: str | None = None
    cuda_version: str | None = None
    """The newest CUDA that the driver can run."""
    problem: str | None = None
    no_gpu: bool = False
    """Certainly none, as opposed to NVML being unable to say."""

    @property
    def is_whole(self) -> bool:
        return bool(self.cards) and all(card.uuid for card in self.cards)


def _describe(index: int, handle: Any, parent: Card | None = None) -> Card:
    texts: dict[str, str] = {}
    missing = {}
    for name, function in (("uuid", "nvmlDeviceGetUUID"), ("name", "nvmlDeviceGetName")):
        try:
            texts[name] = call(function, handle)
        except NvmlError as error:
            missing[name] = str(error)
    in_mig_mode = parent is None and _in_mig_mode(handle)
    return Card(index, handle, texts.get("uuid"), texts.get("name"), parent, in_mig_mode, missing)


def _in_mig_mode(handle: Any) -> bool:
    try:
        return bool(call("nvmlDeviceGetMigMode", handle)[0])
    except NvmlError:
        return False


def _slices(card: Card) -> list[Card]:
    found = []
    with contextlib.suppress(NvmlError):
        for slot in range(call("nvmlDeviceGetMaxMigDeviceCount", card.handle)):
            with contextlib.suppress(NvmlError):  # an empty slot
                handle = call("nvmlDeviceGetMigDeviceHandleByIndex", card.handle, slot)
                found.append(_describe(card.index, handle, card))
    return found


def _unknown_card(index: int, reason: str) -> Card:
    return Card(index, None, None, None, missing=dict.fromkeys(("uuid", "name"), reason))


class _Slot:
    """One index in NVML's list, read on its own worker so that a hung GPU hides no other."""

    def __init__(self, index: int) -> None:
        self._index = index
        self.worker = Worker(f"gpudash-nvml-list-{index}", self._read)
        self.cards = [_unknown_card(index, NOT_ANSWERING)]

    def _read(self) -> None:
        try:
            card = _describe(self._index, call("nvmlDeviceGetHandleByIndex", self._index))
        except NvmlError as error:
            card = _unknown_card(self._index, str(error))
        if card.uuid or not self.cards[0].uuid:  # a GPU that is lost keeps its identity
            self.cards = [card, *_slices(card)] if card.in_mig_mode else [card]


def _versions() -> tuple[str | None, str | None]:
    driver = cuda = None
    with contextlib.suppress(NvmlError):
        driver = call("nvmlSystemGetDriverVersion")
        number = call("nvmlSystemGetCudaDriverVersion_v2")
        cuda = f"{number // 1000}.{number % 1000 // 10}"
    return driver, cuda


class _Scanner:
    def __init__(self) -> None:
        self._worker = Worker("gpudash-nvml", self._scan)
        self._initialized = False
        self._slots: list[_Slot] = []
        self._scanned_at = -_RESCAN_SECONDS
        self._latest: Inventory | None = None

    def _scan(self) -> None:
        try:
            if not self._initialized:
                call("nvmlInit")
                self._initialized = True
            self._slots += map(_Slot, range(len(self._slots), call("nvmlDeviceGetCount")))
            for slot in self._slots:
                slot.worker.request()
            for slot in self._slots:
                slot.worker.wait(_CARD_PATIENCE_SECONDS)
            cards = tuple(card for slot in self._slots for card in slot.cards)
            problem = None if cards else "the NVIDIA driver found no GPU"
            self._latest = Inventory(cards, *_versions(), problem, no_gpu=not cards)
        except NvmlError as error:
            if not (self._latest and self._latest.cards):  # GPUs that stop answering stay on the list
                self._latest = Inventory(problem=str(error), no_gpu=error.code in _MEANS_NO_GPU)
        self._scanned_at = clock.now()

    def peek(self) -> Inventory:
        """The latest list, at once. A stale one is renewed in the background."""
        is_whole = self._latest is not None and self._latest.is_whole
        if clock.now() - self._scanned_at >= (_RESCAN_SECONDS if is_whole else _RETRY_SECONDS):
            self._worker.request()
        if self._latest:
            return self._latest
        overdue = self._worker.busy_seconds >= _SCAN_PATIENCE_SECONDS
        return Inventory(problem=f"{NOT_ANSWERING}; the driver may be hung" if overdue else None)

    def get(self) -> Inventory:
        """The latest list, after a bounded wait for NVML if there is no GPU on it yet."""
        if not self.peek().cards:
            self._worker.request()
            self._worker.wait(_SCAN_PATIENCE_SECONDS)
        return self.peek()


inventory = _Scanner()
