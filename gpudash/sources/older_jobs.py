"""Makes up for what a job that still runs an earlier gpudash does not say in its replies."""

from collections.abc import Mapping
from typing import Any

from gpudash.backend.settings.table import SPECS
from gpudash.commands.settings_editors import changes_between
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
    pending_until = {key: each.pending_until for key, each in now.items() if each.pending_until}
    return changes_between(_expected(before), _expected(after), pending_until)
