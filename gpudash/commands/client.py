"""The one client, through which a cell, a click and another process all reach a source."""

from collections.abc import Mapping
from typing import Any

from typing_extensions import Self

from gpudash.commands import messages
from gpudash.commands.messages import Message
from gpudash.commands.source import Source
from gpudash.commands.table import Command, R
from gpudash.model.updates import PARTS_ONLY, Cursor, Update


class Client:
    """Sends commands to a source and reads its history. As a `with` block, it closes the source at the end."""

    def __init__(self, source: Source) -> None:
        self._source = source

    def send(self, command: Command[R]) -> R:
        """Gives the command's result, or raises a `GpudashError`."""
        return self._source.run(command)

    def answer(self, message: Message) -> bytes | None:
        """Sends a command that came as JSON from a page or a viewer, and encodes its result for the way back."""
        return messages.encode_result(self.send(messages.decode_command(message)))

    def update_since(self, cursor: Cursor | None) -> Update:
        return self._source.update_since(cursor)

    def parts(self) -> Mapping[str, Any]:
        """Gives the present value of every part."""
        return self.update_since(PARTS_ONLY).parts

    def close(self) -> None:
        self._source.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
