"""A source that refuses every change."""

from gpudash.model.errors import ReadOnlyError
from gpudash.model.feed import LOOKING_COMMANDS, Command, Cursor, Source, Update


class ReadOnly:
    def __init__(self, source: Source, who: str) -> None:
        """`who` begins the refusal: "This page was opened"."""
        self._source = source
        self._who = who

    def update_since(self, cursor: Cursor | None) -> Update:
        update = self._source.update_since(cursor)
        if "origin" not in update.parts:
            return update
        looking = tuple(name for name in update.parts["origin"].commands if name in LOOKING_COMMANDS)
        return update.with_origin(commands=looking)

    def run(self, command: Command) -> bytes | None:
        if command.get("do") not in LOOKING_COMMANDS:
            raise ReadOnlyError(f"{self._who} read-only, so nothing can be changed.")
        return self._source.run({**command, "read_only": True})

    def close(self) -> None:
        self._source.close()
