"""Joins CUDA's devices with NVML's by UUID, and finds the one that a `device` argument means."""

import functools
import numbers
import os
import re
from collections.abc import Callable, Sequence
from typing import Any

from gpudash.backend.drivers.interface import Card, Inventory
from gpudash.backend.drivers.selected import driver
from gpudash.backend.torch import torch_access
from gpudash.model.errors import UnknownDeviceError, briefly
from gpudash.model.gpu import Device

_UNIDENTIFIED = "nvml-"  # begins the key of a GPU whose UUID cannot be read


def _key(uuid: str) -> str:
    """The UUID as torch prints it."""
    return uuid.lower().removeprefix("gpu-").removeprefix("mig-")


def _key_of(card: Card) -> str:
    return _key(card.uuid) if card.uuid else f"{_UNIDENTIFIED}{card.index}"


@functools.cache
def _cuda_devices() -> dict[str, str]:
    """Names by key, in CUDA's order, which is fixed once CUDA has started."""
    found = {}
    for properties in torch_access.device_properties():
        try:
            found[_key(str(properties.uuid))] = properties.name
        except UnicodeDecodeError:
            found[_key(str(properties.uuid))] = ""
    return found


def _why_hidden(card: Card) -> str:
    if card.uuid is None:
        return f"it cannot be matched with CUDA's GPUs: {card.missing['uuid']}"
    if card.in_mig_mode:
        return "the card is in MIG mode, where CUDA uses only its slices"
    mask = os.environ.get(driver.MASK_VARIABLE)
    return "hidden from CUDA" + ("" if mask is None else f" ({driver.MASK_VARIABLE}={mask!r})")


def _from_card(card: Card, index: int | None, *, provisional: bool) -> Device:
    return Device(
        index=index,
        nvml_index=card.index,
        name=card.name,
        uuid=card.uuid,
        index_provisional=provisional,
        mig_parent_uuid=card.parent.uuid if card.parent else None,
        key=_key_of(card),
        missing=card.missing | ({"index": _why_hidden(card)} if index is None else {}),
    )


def _from_cuda(key: str, index: int, inventory: Inventory) -> Device:
    name = _cuda_devices()[key]
    unlisted = (
        f"{driver.MONITOR} does not list this GPU" if inventory.cards else f"{driver.MONITOR} has not answered yet"
    )
    why_unlisted = "NVML reads only NVIDIA's GPUs" if torch_access.is_rocm() else inventory.problem or unlisted
    missing = {"nvml_index": why_unlisted} | ({} if name else {"name": "the name is not UTF-8"})
    uuid = f"MIG-{key}" if "MIG" in name else f"GPU-{key}"
    return Device(index=index, nvml_index=None, name=name or None, uuid=uuid, key=key, missing=missing)


def join(inventory: Inventory) -> list[Device]:
    """Lists every GPU: CUDA's devices in CUDA's order, and then those that are hidden from it."""
    if torch_access.cuda_started():
        keys, provisional = list(_cuda_devices()), False
    else:
        predicted, provisional = driver.predict_order(inventory.cards, os.environ)
        keys = [_key_of(card) for card in predicted]
    cards = {_key_of(card): card for card in inventory.cards}
    visible = [
        _from_card(cards[key], index, provisional=provisional) if key in cards else _from_cuda(key, index, inventory)
        for index, key in enumerate(keys)
    ]
    return visible + [_from_card(card, None, provisional=provisional) for key, card in cards.items() if key not in keys]


def card_of(device: Device) -> Card | None:
    return next((card for card in driver.latest_inventory().cards if _key_of(card) == device.key), None)


def why_unused(device: Device) -> str | None:
    """Why this process has no allocator to ask about the device, if that is so."""
    return device.missing["index"] if device.index is None else torch_access.why_cuda_is_off()


def cuda_index(argument: Any, takes: str = "an index, 'cuda:0', a torch.device, a UUID or None") -> int | None:
    """Gives the index that a `device` argument names, or `None` for the current device.

    It is parsed here because torch.device wraps "cuda:256" round to 0.
    """
    if argument is None:
        return None
    if isinstance(argument, numbers.Integral) and not isinstance(argument, bool):
        return int(argument)
    is_name = isinstance(argument, str) or type(argument).__name__ == "device"
    if is_name and (name := re.fullmatch(r"cuda(?::(\d+))?", str(argument))):
        return int(name[1]) if name[1] else None
    raise UnknownDeviceError(f"{briefly(argument)} is not a GPU. Pass {takes}.")


def sendable(argument: Any) -> int | str | None:
    """Turns any `device` argument into a name that a command can carry."""
    if isinstance(argument, Device):
        return argument.key
    return argument if isinstance(argument, str) else cuda_index(argument)


def pick(argument: Any, known: Sequence[Device], current_index: Callable[[], int], why_none: str | None) -> Device:
    if isinstance(argument, Device) or (isinstance(argument, str) and argument.startswith(_UNIDENTIFIED)):
        wanted = argument.key if isinstance(argument, Device) else argument
        matches = [device for device in known if device.key == wanted]
    elif isinstance(argument, str) and re.fullmatch(r"(?i)(GPU-|MIG-)[0-9a-f-]+|[0-9a-f][0-9a-f-]{7,}", argument):
        matches = [device for device in known if device.key.startswith(_key(argument))]
        wanted = argument
    else:
        index = cuda_index(argument)
        if index is None:
            index = current_index()
        matches = [device for device in known if device.index == index]
        wanted = f"cuda:{index}"
    if len(matches) == 1:
        return matches[0]
    if not known:
        raise UnknownDeviceError(f"There is no {wanted}: {why_none}.")
    choices = ", ".join(
        f"{device.uuid} ({device.missing.get('index')})" if device.index is None else f"cuda:{device.index}"
        for device in known
    )
    problem = f"{wanted} fits several GPUs" if matches else f"There is no {wanted}"
    raise UnknownDeviceError(f"{problem}. The GPUs are: {choices}.")


def _current_index() -> int:
    return int(torch_access.load().cuda.current_device()) if torch_access.cuda_started() else 0


def _find(argument: Any, inventory: Inventory) -> Device:
    why_none = torch_access.why_cuda_is_off() if torch_access.is_rocm() else inventory.problem
    return pick(argument, join(inventory), _current_index, why_none)


def resolve(argument: Any) -> Device:
    """The device, with what NVML knows of it."""
    return _find(argument, driver.inventory())


def resolve_for_cuda(argument: Any) -> Device:
    """The device, without waiting for NVML if CUDA knows it."""
    if torch_access.cuda_started():
        try:
            return _find(argument, driver.latest_inventory())
        except UnknownDeviceError:
            pass
    return resolve(argument)
