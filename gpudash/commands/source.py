"""What a dashboard shows and sends commands to, and the base of the sources that add to another."""

from dataclasses import replace
from typing import Protocol

from gpudash.commands.table import Command, R
from gpudash.model.updates import PARTS_ONLY, Cursor, Update


class Source(Protocol):
    """This process, a published one, a recording or a file. Whoever uses a source need not know which it is."""

    def update_since(self, cursor: Cursor | None) -> Update:
        """Gives what is new since `cursor`, or everything if that is `None` or from another timeline."""

    def run(self, command: Command[R]) -> R:
        """Carries out a command, on any thread, and gives its result or raises a `GpudashError`."""

    def close(self) -> None:
        """Lets go of whatever the source holds."""


class SourceWrapper:
    """A source that passes everything on to another. A subclass overrides only what it changes."""

    def __init__(self, inner: Source) -> None:
        self.inner = inner

    def update_since(self, cursor: Cursor | None) -> Update:
        return self.inner.update_since(cursor)

    def run(self, command: Command[R]) -> R:
        return self.inner.run(command)

    def close(self) -> None:
        self.inner.close()


class AddedPart:
    """A part that a source adds to another's updates. It is sent only to a reader that may not have it."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._sent: tuple[Cursor | None, object] = (None, None)

    def added_to(self, update: Update, cursor: Cursor | None, value: object) -> Update:
        is_known = update.after > 0 and self._sent == (cursor, value)
        if cursor is not PARTS_ONLY:
            self._sent = (update.cursor, value)
        return update if is_known else replace(update, parts={**update.parts, self._name: value})
