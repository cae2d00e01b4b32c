"""The settings of a published process, through the commands that its page uses."""

from collections.abc import Mapping

from gpudash.api.asking import ask, attached, checked
from gpudash.backend.settings import values
from gpudash.backend.settings.table import SPECS
from gpudash.model.errors import UnavailableError
from gpudash.model.feed import Command
from gpudash.model.result import Results
from gpudash.model.settings import Setting, SettingChange, Value
from gpudash.remote.attachment import Attachment


def _settings_of(job: Attachment) -> dict[str, Setting]:
    found = (checked(Setting, part) for name, part in job.history.parts().items() if name.startswith("setting/"))
    return {setting.key: setting for setting in found}


def describe(source: int) -> Results[Setting]:
    with attached(source) as job:
        return Results(_settings_of(job).values())


def plan(source: int, preset: str) -> Results[SettingChange]:
    answer = ask(source, {"do": "plan_settings", "preset": str(preset)})
    return Results((checked(SettingChange, each) for each in answer["items"]), answer["note"])


def _expected(setting: Setting) -> Value | None:
    return setting.value if setting.pending is None else setting.pending


def _change(source: int, command: Command) -> Results[SettingChange]:
    with attached(source) as job:
        job.run({"do": "set_many", "values": {}})  # so that a job that has just started has read its settings
        before = _settings_of(job)
        job.run(command)
        after = _settings_of(job)
    steps = []
    waits: dict[str, None] = {}
    expected = {key: _expected(setting) for key, setting in after.items()}
    for key, setting in after.items():
        old, new = _expected(before.get(key, setting)), expected[key]
        if old is not None and new is not None and new != old:
            risk = SPECS[key].risk(new, expected) if key in SPECS and expected.keys() >= SPECS.keys() else None
            steps.append(SettingChange(key=key, before=old, after=new, risk=risk))
            waits |= {f"Pending until {setting.pending_until}.": None} if setting.pending_until else {}
        elif setting.failure and key in command.get("values", ()):
            raise UnavailableError(setting.failure)
    return Results(steps, " ".join(waits) or (None if steps else "Nothing changed."))


def update(source: int, targets: Mapping[str, object]) -> Results[SettingChange]:
    sendable = {key: values.checked_value(key, value) for key, value in targets.items()}
    return _change(source, {"do": "set_many", "values": sendable, "confirmed": True})


def undo(source: int) -> Results[SettingChange]:
    return _change(source, {"do": "undo_settings"})
