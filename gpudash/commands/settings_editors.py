"""The two ways to change torch's settings: at once, for the program itself, or at a safe moment, for anyone else."""

from collections.abc import Mapping
from typing import Protocol

from gpudash.backend.settings import changes, values
from gpudash.backend.settings.spec import Values
from gpudash.backend.settings.table import SPECS
from gpudash.backend.torch import torch_access
from gpudash.commands.table import PresetPlan
from gpudash.model.errors import UnavailableError
from gpudash.model.result import Results
from gpudash.model.settings import SettingChange
from gpudash.sampling import lifecycle
from gpudash.sampling.settings_queue import SettingsQueue


class SettingsEditor(Protocol):
    """Reads and changes the settings for one kind of caller."""

    def present(self) -> Values: ...

    def plan(self, preset: str) -> PresetPlan: ...

    def change(self, targets: Mapping[str, object], *, confirmed: bool) -> Results[SettingChange]: ...

    def undo(self) -> Results[SettingChange]: ...


def _listed(step: changes.Step, note: str = "") -> Results[SettingChange]:
    return Results(step, note or (None if step else "Nothing changed."))


def changes_between(before: Values, after: Values, pending_until: Mapping[str, str]) -> Results[SettingChange]:
    """Lists what differs, with a note of what the changes that are still pending wait for."""
    step = changes.between(before, after)
    notes = dict.fromkeys(f"Pending until {pending_until[each.key]}." for each in step if each.key in pending_until)
    return _listed(step, " ".join(notes))


class DirectEditor:
    """Writes to torch at once, on the calling thread. It imports torch, and needs no sampler."""

    def present(self) -> Values:
        return {key: values.read(key) for key in SPECS}

    def plan(self, preset: str) -> PresetPlan:
        targets = changes.preset(preset)
        present = values.read_all() | {key: values.read(key) for key in targets}
        available = {key: value for key, value in targets.items() if present[key] is not None}
        steps = changes.plan(available, present)
        return PresetPlan(steps, steps.note, {key: value for key, value in available.items() if value == present[key]})

    def change(self, targets: Mapping[str, object], *, confirmed: bool) -> Results[SettingChange]:  # noqa: ARG002
        """A line of code is its own confirmation."""
        made = self.make(targets)
        changes.keep_for_undo(made)
        return self.announce(made.step)

    def undo(self) -> Results[SettingChange]:
        return self.announce(changes.undo(changes.last_made()))

    def make(self, targets: Mapping[str, object]) -> changes.Undoable:
        """Makes the changes and leaves them out of the list that `undo` takes from."""
        torch_access.import_torch()
        self.announce(())  # so that the change has something to differ from, even just after `import torch`
        # A copy of the mapping, with `None` for what this build lacks, can be assigned back.
        return changes.make(
            {k: value for k, value in targets.items() if value is not None or values.read(k) is not None}
        )

    def announce(self, step: changes.Step) -> Results[SettingChange]:
        """Tells the sampler, if it runs, since the changes may not last until it next looks."""
        if sampler := lifecycle.current():
            sampler.settings_queue.note_changes(step)
        return _listed(step)


class QueuedEditor:
    """Leaves each change to the sampler's `SettingsQueue`. Its results include the changes that still wait there."""

    def __init__(self, queue: SettingsQueue) -> None:
        self._queue = queue

    def present(self) -> Values:
        return self._queue.present()

    def plan(self, preset: str) -> PresetPlan:
        steps = changes.plan(changes.preset(preset), self._queue.expected())
        return PresetPlan(steps, steps.note)

    def change(self, targets: Mapping[str, object], *, confirmed: bool) -> Results[SettingChange]:
        before = self._queue.expected()
        absent = {key for key, value in before.items() if value is None}
        given = {key: value for key, value in targets.items() if value is not None or key not in absent}
        self._queue.request(given, confirmed=confirmed)
        if failure := next(filter(None, map(self._queue.failure_of, given)), None):
            raise UnavailableError(failure)
        return changes_between(before, self._queue.expected(), self._queue.pending_until())

    def undo(self) -> Results[SettingChange]:
        before = self._queue.expected()
        self._queue.undo()
        return changes_between(before, self._queue.expected(), self._queue.pending_until())
