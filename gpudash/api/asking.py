"""Puts a question to a published process."""

import contextlib
import json
from typing import Any, TypeVar

from gpudash.api.paths import is_pid
from gpudash.model.errors import FileFormatError, InvalidArgumentError, briefly
from gpudash.model.feed import Command
from gpudash.model.rebuild import rebuild
from gpudash.remote.attachment import Attachment, attach

T = TypeVar("T")


def attached(source: object) -> contextlib.closing[Attachment]:
    if not is_pid(source):
        raise InvalidArgumentError(f"source= takes a published process's pid, not {briefly(source)}.")
    return contextlib.closing(attach(source, briefly=True))


def ask(source: object, command: Command) -> Any:
    with attached(source) as job:
        return json.loads(job.run(command) or b"null")


def checked(kind: type[T], plain: object) -> T:
    try:
        return rebuild(kind, plain)
    except TypeError as error:
        raise FileFormatError(f"The source's {kind.__name__} is damaged: {error}.") from None
