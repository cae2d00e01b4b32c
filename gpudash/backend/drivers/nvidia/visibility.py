"""Predicts which GPUs CUDA will list, and in what order, without starting it."""

import re
from collections.abc import Mapping, Sequence

from gpudash.backend.drivers.interface import Card, Prediction


def _named(entry: str, cards: Sequence[Card]) -> Card | None:
    if number := re.match(r"\s*\+?(\d+)", entry):  # the driver ignores whatever follows the digits
        return next((card for card in cards if card.index == int(number[1]) and not card.parent), None)
    if entry.startswith("MIG-GPU-"):  # the old form, MIG-<card>/<instance>/<instance>: we know only the card
        entry = entry.removeprefix("MIG-").partition("/")[0]
    matches = [card for card in cards if (card.uuid or "").lower().startswith(entry.strip().lower())]
    return matches[0] if len(matches) == 1 and entry.strip().startswith(("GPU-", "MIG-")) else None


def _apply_mask(mask: str, cards: Sequence[Card]) -> list[Card]:
    chosen: list[Card] = []
    for entry in mask.split(","):
        card = _named(entry, cards)
        if card is None:  # CUDA keeps what came before the first entry that it cannot use
            break
        if card in chosen:  # and refuses the whole list over a repeat
            return []
        chosen.append(card)
    return chosen


def predict_order(cards: Sequence[Card], environment: Mapping[str, str]) -> Prediction:
    whole_cards = [card for card in cards if not card.parent]
    mask = environment.get("CUDA_VISIBLE_DEVICES")
    chosen = whole_cards if mask is None else _apply_mask(mask, cards)

    # Where a MIG slice is in reach, CUDA lists no whole card. Older drivers list one slice and newer ones several.
    slices = [card for wanted in chosen for card in cards if card.parent and wanted in (card, card.parent)]
    if slices:
        return Prediction(slices[:1], provisional=len(slices) > 1)

    # By default CUDA counts from the fastest model, which NVML cannot tell. Equal cards keep NVML's order.
    by_position = mask is None or re.search(r"(^|,)\s*\+?\d", mask) is not None
    mixed = len({card.name for card in whole_cards}) > 1 and environment.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID"
    may_be_skipped = any(card.uuid is None or card.in_mig_mode for card in whole_cards)
    return Prediction([card for card in chosen if not card.in_mig_mode], by_position and (mixed or may_be_skipped))
