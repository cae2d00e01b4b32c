"""Turns commands, their results and their errors into what a page or another process reads, and back."""

import json
from collections.abc import Mapping
from typing import Any, get_args, get_origin

import msgspec

from gpudash.commands.table import COMMANDS, Command, R
from gpudash.model import errors
from gpudash.model.errors import FileFormatError, GpudashError, InvalidArgumentError, UnavailableError, briefly
from gpudash.model.result import Results, to_json

Message = Mapping[str, Any]
"""A command as JSON: `{"do": name, ...}`. It may come from anywhere, so every field is checked."""

_ERRORS = {
    name: each for name, each in vars(errors).items() if isinstance(each, type) and issubclass(each, GpudashError)
}


def _kind_of(message: Message) -> type[Command[Any]] | None:
    name = message.get("do")
    return COMMANDS.get(name) if isinstance(name, str) else None


def is_slow(message: Message) -> bool:
    return bool((kind := _kind_of(message)) and kind.is_slow)


def decode_command(message: Message) -> Command[Any]:
    if (kind := _kind_of(message)) is None:
        raise InvalidArgumentError(f"There is no command {briefly(message.get('do'))}.")
    try:
        command: Command[Any] = msgspec.convert(message, kind)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InvalidArgumentError(f"That is not a well-formed {message['do']} command: {error}.") from None
    return command


def _python_number(value: Any) -> object:
    if type(value).__module__ == "numpy" and getattr(value, "shape", None) == ():
        return value.item()
    raise TypeError(f"{briefly(value)} is not a number, a text or a truth value")


def encode_command(command: Command[Any]) -> dict[str, Any]:
    try:
        return dict(json.loads(msgspec.json.encode(command, enc_hook=_python_number)))
    except (TypeError, ValueError, OverflowError) as error:
        raise InvalidArgumentError(f"That cannot be sent to another process: {error}.") from None


def result_type(kind: type[Command[Any]]) -> Any:
    """The `R` in a row's `Command[R]`."""
    return get_args(kind.__orig_bases__[0])[0]  # type: ignore[attr-defined]


def encode_result(result: object) -> bytes | None:
    if result is None or isinstance(result, bytes):
        return result
    return to_json(result.to_dict() if isinstance(result, Results) else result)


def decode_result(command: Command[R], answer: bytes) -> R:
    wanted = result_type(type(command))
    try:
        return _decoded(answer, wanted)  # type: ignore[no-any-return]
    except (msgspec.ValidationError, ValueError, TypeError, LookupError) as error:
        raise FileFormatError(f"The process sent an answer that cannot be read: {error}.") from None


def _decoded(answer: bytes, wanted: Any) -> Any:
    if wanted in (bytes, bytes | None):
        return answer if wanted is bytes else answer or None
    if get_origin(wanted) is not Results:
        return msgspec.convert(json.loads(answer), wanted) if answer else None
    plain = json.loads(answer)
    return Results(msgspec.convert(plain["items"], list[get_args(wanted)[0]]), plain["note"])  # type: ignore[misc]


def encode_error(refusal: str, error: Exception) -> dict[str, Any]:
    return {"refusal": refusal, "error": type(error).__name__, "read_only": isinstance(error, errors.ReadOnlyError)}


def decode_error(reply: Message) -> GpudashError:
    """Gives the error that the other process raised. An older gpudash says only whether it was read-only."""
    unnamed = errors.ReadOnlyError if reply.get("read_only") else UnavailableError
    return _ERRORS.get(str(reply.get("error")), unnamed)(str(reply["refusal"]))
