"""`gpudash.settings`."""

from collections.abc import Iterator, Mapping
from typing import Any

from gpudash.api import job_settings
from gpudash.api.asking import ask
from gpudash.api.blocks import BlockOrDecorator
from gpudash.backend import torch_access
from gpudash.backend.settings import changes, per_gpu, values
from gpudash.backend.settings.table import SPECS
from gpudash.live import lifecycle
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
        """All or none."""
        return settings.update(self._targets, source=self._source)


Targets = Mapping[str, object] | Plan | None


def _targets(given: Targets, keywords: Mapping[str, object]) -> dict[str, object]:
    if not isinstance(given, Mapping | Plan | None):
        raise InvalidArgumentError(f"Settings are given as a mapping of keys to values, not {briefly(given)}.")
    named = given._targets if isinstance(given, Plan) else given or {}
    return {**named, **{_KEYS_BY_KEYWORD.get(name, name): value for name, value in keywords.items()}}


def _without_absent(targets: Mapping[str, object]) -> dict[str, object]:
    """So that a copy of the mapping can be assigned back."""
    return {key: value for key, value in targets.items() if value is not None or values.read(key) is not None}


def _announce(step: changes.Step) -> Results[SettingChange]:
    if sampler := lifecycle.current():
        sampler.switchboard.note_changes(step)
    return Results(step, None if step else "Nothing changed.")


def _look_first() -> None:
    """So that the change that follows has something to differ from, even just after `import torch`."""
    torch_access.load()
    _announce(())


class Override(BlockOrDecorator):
    def __init__(self, targets: Mapping[str, object]) -> None:
        self._targets = targets
        self._made: list[changes.Undoable] = []

    def __enter__(self) -> Results[SettingChange]:
        _look_first()
        self._made.append(changes.make(_without_absent(self._targets)))
        return _announce(self._made[-1].step)

    def __exit__(self, *_: object) -> None:
        step, restore = self._made.pop()
        restore()
        _announce(step)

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
        """Each setting with its default, choices, help, risks and line of torch, as the Settings tab shows it."""
        return self._described(dict(self)) if source is None else job_settings.describe(source)

    def update(
        self, given: Targets = None, /, *, source: int | None = None, **keywords: object
    ) -> Results[SettingChange]:
        """Sets several, all or none. A keyword is a key with `_` for its dot. Gives what changed."""
        targets = _targets(given, keywords)
        if source is not None:
            return job_settings.update(source, targets)
        _look_first()
        return _announce(changes.make_undoable(_without_absent(targets)))

    def override(self, given: Targets = None, /, **keywords: object) -> Override:
        """Sets them for a `with` block or a decorated function, and restores them however it ends."""
        if "source" in keywords or (isinstance(given, Plan) and given._source is not None):
            raise InvalidArgumentError("override acts on this process only. For another, use update and undo.")
        return Override(_targets(given, keywords))

    def preset(self, name: str, *, source: int | None = None) -> Plan:
        """What "fastest", "reproducible", "debugging" or "defaults" would change. It changes nothing itself."""
        if source is not None:
            steps = job_settings.plan(source, name)
            return Plan(steps, {step.key: step.after for step in steps}, source)
        targets = changes.preset(name)
        present = values.read_all() | {key: values.read(key) for key in targets}
        available = {key: value for key, value in targets.items() if present[key] is not None}
        return Plan(changes.plan(available, present), available, None)

    def reset(self, *keys: str, source: int | None = None) -> Results[SettingChange]:
        """Returns these, or all, to their defaults."""
        chosen = {values.spec_of(key).key for key in keys} or SPECS
        targets = self.preset("defaults", source=source)._targets
        return self.update({key: value for key, value in targets.items() if key in chosen}, source=source)

    def undo(self, *, source: int | None = None) -> Results[SettingChange]:
        """Takes back the last assignment, update, preset, reset or click. Again, it takes back the one before."""
        if source is not None:
            return job_settings.undo(source)
        return _announce(changes.undo(changes.last_made()))

    def export(self, *, source: int | None = None) -> str:
        """Python that sets every value that differs from its default, and needs no gpudash."""
        return values.export(dict(self)) if source is None else str(ask(source, {"do": "export_settings"}))

    def clear_cufft_plans(self, *, source: int | None = None) -> int:
        """Empties the plan cache of every GPU in use, and gives how many plans there were."""
        return per_gpu.clear_cufft_plans() if source is None else int(ask(source, {"do": "clear_cufft_plans"}))

    def to_dict(self) -> dict[str, Any]:
        return dict(self)

    @staticmethod
    def _described(present: Mapping[str, Value | None]) -> Results[Setting]:
        described = [values.describe(key, present, {}) for key in SPECS]
        return Results(described, "* differs from its default" if any(each.is_changed for each in described) else None)

    # Editors and variable inspectors print things unasked, so printing does not import torch.
    def __repr__(self) -> str:
        return repr(self._described(values.read_all()))

    def _repr_html_(self) -> str:
        return self._described(values.read_all())._repr_html_()


settings = Settings()
