"""The source behind a snapshot or a trace that was opened by itself."""

import os
import time
from typing import Any

from gpudash.commands.table import Command
from gpudash.model.errors import ReadOnlyError
from gpudash.model.updates import Cursor, Origin, Update


class StaticSource:
    """A source that has only a name, for a snapshot or a trace that was opened by itself."""

    def __init__(self, name: str) -> None:
        origin = Origin(state="replay", description=name)
        self._update = Update(os.urandom(4).hex(), 0, 1, time.time(), {"origin": origin}, {}, {}, [])

    def update_since(self, _cursor: Cursor | None) -> Update:
        return self._update

    def run(self, _command: Command[Any]) -> Any:
        raise ReadOnlyError("This is not a running process, so nothing in it can be changed.")

    def close(self) -> None:
        pass
