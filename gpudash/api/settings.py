"""Reads and changes torch's settings, as `gpudash.settings`."""

from collections.abc import Iterator, Mapping
from typing import Any

from gpudash.api.connecting import connect
from gpudash.api.decorators import BlockOrDecorator
from gpudash.backend.settings import changes, values
from gpudash.backend.settings.spec import Values
from gpudash.backend.settings.table import SPECS
from gpudash.commands.settings_editors import DirectEditor
from gpudash.commands.table import ClearCufftPlans, ExportSettings, PlanPreset, SetSettings, UndoSettings
from gpudash.histories import parts
from gpudash.model.errors import InvalidArgumentError, briefly
from gpudash.model.result import Results
from gpudash.model.settings import Setting, SettingChange, Value

_KEYS_BY_KEYWORD = {key.replace(".", "_"): key for key in SPECS}


class Plan(Results[SettingChange]):
    """Changes that have not been made yet. Printing it shows them."""

    def __init__(self, steps: Results[SettingChange], targets: Mapping[str, Value], source: int | None) -> None:
        super().__init__(steps, steps.note or "Not applied yet: call .apply(), or pass this to settings.override().")
        self._targets, self._source = targets, source

    def apply(self) -> Results[SettingChange]:
        """Makes the changes, all or none.

        Returns:
            Each change, with the value before and after.

        Raises:
            UnavailableError: Torch refused one of them.
        """
        return settings.update(self._targets, source=self._source)


Targets = Mapping[str, object] | Plan | None


def _targets(given: Targets, keywords: Mapping[str, object]) -> dict[str, object]:
    if not isinstance(given, Mapping | Plan | None):
        raise InvalidArgumentError(f"Settings are given as a mapping of keys to values, not {briefly(given)}.")
    named = given._targets if isinstance(given, Plan) else given or {}
    return {**named, **{_KEYS_BY_KEYWORD.get(name, name): value for name, value in keywords.items()}}


def _described(present: Values) -> list[Setting]:
    return [values.describe(key, present, {}) for key in SPECS]


def _listed(described: list[Setting]) -> Results[Setting]:
    return Results(described, "* differs from its default" if any(each.is_changed for each in described) else None)


class Override(BlockOrDecorator):
    """Settings that hold for a `with` block or a decorated function, as `settings.override` gives them."""

    def __init__(self, targets: Mapping[str, object]) -> None:
        self._targets = targets
        self._editor = DirectEditor()
        self._made: list[changes.Undoable] = []

    def __enter__(self) -> Results[SettingChange]:
        self._made.append(self._editor.make(self._targets))
        return self._editor.announce(self._made[-1].step)

    def __exit__(self, *_: object) -> None:
        step, restore = self._made.pop()
        restore()
        self._editor.announce(step)

    def _for_one_call(self) -> "Override":
        return Override(self._targets)


class Settings(Mapping[str, Value | None]):
    """Torch's switches by key. A value is read from torch each time, and is `None` if this build lacks it.

    Reading or writing a value imports torch. A write takes effect at once, on the calling thread. `source` is a
    published process's pid; a change there is made as a click is, at the first safe moment.
    """

    def __getitem__(self, key: str) -> Value | None:
        return values.read(key)

    def __setitem__(self, key: str, value: Value | None) -> None:
        self.update({values.spec_of(key).key: value})

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and key in SPECS

    def __iter__(self) -> Iterator[str]:
        return iter(SPECS)

    def __len__(self) -> int:
        return len(SPECS)

    def describe(self, *, source: int | None = None) -> Results[Setting]:
        """Describes every setting, as the Settings tab shows it.

        Args:
            source: A published process's pid, to ask in place of this process.

        Returns:
            Each `Setting`, with its value, default, choices, help, risks and line of torch.

        Raises:
            UnknownJobError: No process of this user is published under that pid.
        """
        if source is None:  # which needs no sampler
            return _listed(_described(dict(self)))
        with connect(source) as client:
            return _listed(parts.settings(client.parts()))

    def update(
        self, given: Targets = None, /, *, source: int | None = None, **keywords: object
    ) -> Results[SettingChange]:
        """Changes several settings, all or none.

        Args:
            given: Values by key, or a `Plan`.
            keywords: More values. A keyword is a key with `_` for its dot.
            source: A published process's pid, to ask in place of this process.

        Returns:
            Each change, with the value before and after.

        Raises:
            UnknownSettingError: There is no such key.
            InvalidArgumentError: A value is not accepted.
            UnavailableError: This build lacks the setting, or torch refused it.
            UnknownJobError: No process of this user is published under that pid.
            ReadOnlyError: The process was published read-only.
        """
        # Checked before they are sent, since JSON would turn NaN into `None` and an enum into its value.
        targets = {
            values.spec_of(key).key: None if value is None else values.checked_value(key, value)
            for key, value in _targets(given, keywords).items()
        }
        with connect(source) as client:
            return client.send(SetSettings(values=targets, confirmed=True))

    def override(self, given: Targets = None, /, **keywords: object) -> Override:
        """Changes settings of this process for a while, and restores them however that ends.

        Args:
            given: Values by key, or a `Plan`.
            keywords: More values. A keyword is a key with `_` for its dot.

        Returns:
            An object to use in a `with` statement or as a decorator. On entry it raises what `update` would.

        Raises:
            InvalidArgumentError: A `source` is given.
        """
        if "source" in keywords or (isinstance(given, Plan) and given._source is not None):
            raise InvalidArgumentError("override acts on this process only. For another, use update and undo.")
        return Override(_targets(given, keywords))

    def preset(self, name: str, *, source: int | None = None) -> Plan:
        """Says what a preset would change. It changes nothing itself.

        Args:
            name: "fastest", "reproducible", "debugging" or "defaults".
            source: A published process's pid, to ask in place of this process.

        Returns:
            A `Plan`, to `apply()` or to pass to `override`.

        Raises:
            InvalidArgumentError: There is no such preset.
            UnavailableError: The other process has not imported torch.
            UnknownJobError: No process of this user is published under that pid.
        """
        changes.check_preset(name)
        with connect(source) as client:
            plan = client.send(PlanPreset(preset=str.__str__(name)))  # plain text, even from a subclass
        targets = plan.unchanged | {step.key: step.after for step in plan.items}
        return Plan(Results(plan.items, plan.note), targets, source)

    def reset(self, *keys: str, source: int | None = None) -> Results[SettingChange]:
        """Returns settings to their defaults.

        Args:
            keys: Which ones. By default, all.
            source: A published process's pid, to ask in place of this process.

        Returns:
            Each change, with the value before and after.

        Raises:
            UnknownSettingError: There is no such key.
            UnknownJobError: No process of this user is published under that pid.
            ReadOnlyError: The process was published read-only.
        """
        chosen = {values.spec_of(key).key for key in keys} or SPECS
        targets = self.preset("defaults", source=source)._targets
        return self.update({key: value for key, value in targets.items() if key in chosen}, source=source)

    def undo(self, *, source: int | None = None) -> Results[SettingChange]:
        """Takes back the last assignment, update, preset, reset or click. Called again, it takes back the one before.

        Args:
            source: A published process's pid, to ask in place of this process.

        Returns:
            Each change, with the value before and after.

        Raises:
            UnavailableError: Nothing has been changed through gpudash.
            UnknownJobError: No process of this user is published under that pid.
            ReadOnlyError: The process was published read-only.
        """
        with connect(source) as client:
            return client.send(UndoSettings())

    def export(self, *, source: int | None = None) -> str:
        """Writes the settings as code.

        Args:
            source: A published process's pid, to ask in place of this process.

        Returns:
            A script that sets every value that differs from its default, and needs only torch.

        Raises:
            UnknownJobError: No process of this user is published under that pid.
        """
        with connect(source) as client:
            return client.send(ExportSettings())

    def clear_cufft_plans(self, *, source: int | None = None) -> int:
        """Empties cuFFT's plan cache on every GPU in use.

        Args:
            source: A published process's pid, to ask in place of this process.

        Returns:
            How many plans there were.

        Raises:
            UnknownJobError: No process of this user is published under that pid.
            ReadOnlyError: The process was published read-only.
        """
        with connect(source) as client:
            return client.send(ClearCufftPlans())

    def to_dict(self) -> dict[str, Any]:
        """Gives every value by its key."""
        return dict(self)

    # Editors and variable inspectors print things unasked, so printing does not import torch.
    def __repr__(self) -> str:
        return repr(_listed(_described(values.read_all())))

    def _repr_html_(self) -> str:
        return _listed(_described(values.read_all()))._repr_html_()


settings = Settings()
