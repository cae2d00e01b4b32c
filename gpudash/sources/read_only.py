"""Makes any source refuse every change."""

import msgspec

from gpudash.commands.source import Source, SourceWrapper
from gpudash.commands.table import COMMANDS, Command, R
from gpudash.model.errors import ReadOnlyError
from gpudash.model.updates import Cursor, Update


def read_only_among(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name for name in names if name in COMMANDS and COMMANDS[name].is_read_only)


class ReadOnly(SourceWrapper):
    """A source that passes on only read-only commands. `who` begins its refusals, as in "This page was opened"."""

    def __init__(self, inner: Source, who: str) -> None:
        super().__init__(inner)
        self._who = who

    def update_since(self, cursor: Cursor | None) -> Update:
        return self.inner.update_since(cursor).with_commands(read_only_among)

    def run(self, command: Command[R]) -> R:
        if not command.is_read_only:
            raise ReadOnlyError(f"{self._who} read-only, so nothing can be changed.")
        return self.inner.run(msgspec.structs.replace(command, read_only=True))
