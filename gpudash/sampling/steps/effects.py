"""Follows each change of settings until there are enough steps after it to say whether it helped."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from gpudash.analysis.steps import blocks, effects
from gpudash.analysis.steps.effects import Side
from gpudash.histories.store import HistoryStore
from gpudash.model.pacer import Pacer
from gpudash.model.steps import SettingEffect
from gpudash.model.updates import Mark

_MOST_KEPT = 20
_SHARE_OF_A_CORE = 0.0005


@dataclass
class _OpenChange:
    """The latest change, while steps are still being added to the side after it."""

    blank: SettingEffect
    """Its effect without any figures."""
    before: Side
    effect: SettingEffect


class EffectCollector:
    """Fills the part `setting_effects`."""

    def __init__(self, history: HistoryStore) -> None:
        self._history = history
        self._noted: deque[tuple[float, Sequence[tuple[str, Mark]]]] = deque(maxlen=_MOST_KEPT)
        self._finished: deque[SettingEffect] = deque(maxlen=_MOST_KEPT)
        self._open: _OpenChange | None = None
        self._changed_at = 0.0
        self._updates = Pacer(_SHARE_OF_A_CORE, shortest_seconds=1.5, longest_seconds=5)

    def note_change(self, since: float, marks: Sequence[tuple[str, Mark]]) -> None:
        """Notes settings that changed after `since`, each with its mark. Any thread may call it."""
        self._noted.append((since, marks))

    def update(self, *, at_once: bool) -> None:
        if not (self._noted or (self._open and (at_once or self._updates.is_due))):
            return
        with self._updates.measuring():
            while self._noted:
                self._begin(*self._noted.popleft())
            if self._open:
                self._judge(self._open, math.inf, is_final=False)
        self._history.put("setting_effects", [*self._finished, *([self._open.effect] if self._open else [])])

    def _begin(self, since: float, marks: Sequence[tuple[str, Mark]]) -> None:
        batches, time = self._history.step_batches(), marks[-1][1].time
        keys, texts = tuple(key for key, _ in marks), [mark.text for _, mark in marks]
        before, first_time = effects.side_of(batches, self._changed_at, since, is_before=True), time
        if (earlier := self._open) and len(before.microseconds) <= 1 and set(keys).isdisjoint(earlier.effect.keys):
            first_time = earlier.effect.first_time
            keys, texts, before = (*earlier.effect.keys, *keys), [earlier.effect.change, *texts], earlier.before
        elif earlier:
            self._judge(earlier, since, is_final=True)
        effect = SettingEffect(
            time=time, first_time=first_time, keys=keys, change=", ".join(texts), outcome=None, text=""
        )
        # A setting that is made before the first step is part of the set-up, and nothing to compare with.
        self._open = _OpenChange(effect, before, effect) if batches and batches[0].start_time < since else None
        self._changed_at = time

    def _judge(self, change: _OpenChange, end: float, *, is_final: bool) -> None:
        after = effects.side_of(self._history.step_batches(), change.effect.time, end, is_before=False)
        is_final |= after.is_complete or len(change.before.microseconds) < blocks.FEWEST_STEPS
        change.effect = effects.judge(change.blank, change.before, after, is_final=is_final)
        if is_final:
            self._finished.append(change.effect)
            self._open = None
