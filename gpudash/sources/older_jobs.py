"""Makes up for what a job that still runs an earlier gpudash does not say in its replies."""

from collections.abc import Mapping
from typing import Any

from gpudash.backend.settings import changes
from gpudash.backend.settings.table import SPECS
from gpudash.commands.table import SetSettings, UndoSettings
from gpudash.histories import parts
from gpudash.model.errors import UnavailableError
from gpudash.model.result import Results
from gpudash.model.settings import SettingChange, Value


def _expected(published: Mapping[str, Any]) -> dict[str, Value | None]:
    found = {each.key: each.value if each.pending is None else each.pending for each in parts.settings(published)}
    return {key: found.get(key) for key in SPECS}


def settings_changed(
    command: SetSettings | UndoSettings, before: Mapping[str, Any], after: Mapping[str, Any]
) -> Results[SettingChange]:
    """Works out what a command changed from the job's parts before and after it, and raises what torch refused."""
    now = {setting.key: setting for setting in parts.settings(after)}
    for key in command.values if isinstance(command, SetSettings) else ():
        if key in now and (failure := now[key].failure):
            raise UnavailableError(failure)
    step = changes.between(_expected(before), _expected(after))
    notes = dict.fromkeys(f"Pending until {until}." for each in step if (until := now[each.key].pending_until))
    return Results(step, " ".join(notes) or (None if step else "Nothing changed."))
