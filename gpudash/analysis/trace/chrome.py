"""The events of a Chrome trace, with only the fields that we use. Errors are clauses."""

import json
import re
from typing import Any

import msgspec

from gpudash.analysis.trace.mending import mended
from gpudash.model.errors import FileFormatError

_BARE_LIST = re.compile(rb'\s*\[.{0,4096}?"ph"\s*:', re.DOTALL)


class Args(msgspec.Struct, gc=False):
    """The fields of an event's `args` that we use."""

    device: Any = None
    stream: Any = None
    correlation: Any = None
    external_id: Any = msgspec.field(default=None, name="External id")
    size: Any = msgspec.field(default=None, name="bytes")


NO_ARGS = Args()


class ChromeEvent(msgspec.Struct, gc=False):
    """One event, under the Chrome format's own field names."""

    ph: str | None = None
    cat: str | None = None
    name: str | None = None
    pid: int | str | None = None
    tid: int | str | None = None
    ts: float | str | None = None
    dur: float | str | None = None
    args: Args | None = None


class ChromeTrace(msgspec.Struct):
    """A trace file's events, its list of GPUs and its rank."""

    events: list[ChromeEvent | None] = msgspec.field(name="traceEvents")
    device_properties: Any = msgspec.field(default=None, name="deviceProperties")
    distributed: Any = msgspec.field(default=None, name="distributedInfo")
    mended_places: int = msgspec.field(default=0, name="gpudash mended")


def from_text(text: bytes) -> ChromeTrace | None:
    """Decodes a trace straight from its text, several times faster than `json`.

    It gives `None` for anything but a trace that is flawless or can be mended, and `from_value` then judges that.
    """
    try:
        if _BARE_LIST.match(text):
            found = ChromeTrace(msgspec.json.decode(text, type=list[ChromeEvent | None]))
            return found if any(event and event.ph for event in found.events) else None
        return msgspec.json.decode(text, type=ChromeTrace) if b'"traceEvents"' in text else None
    except msgspec.ValidationError:
        return None
    except (msgspec.DecodeError, UnicodeDecodeError):
        return _from_mended(text)


def _from_mended(text: bytes) -> ChromeTrace | None:
    fixed, count = mended(text.decode(errors="replace"))
    try:
        found = from_value(json.loads(fixed, strict=False)) if count else None
    except json.JSONDecodeError:
        return None
    return found and msgspec.structs.replace(found, mended_places=count)


def from_value(value: object) -> ChromeTrace | None:
    """Checks JSON that is already decoded, and gives `None` if it is no trace."""
    if isinstance(value, list) and any(isinstance(each, dict) and "ph" in each for each in value[:100]):
        value = {"traceEvents": value}
    if not (isinstance(value, dict) and "traceEvents" in value):
        return value if isinstance(value, ChromeTrace) else None
    try:
        return msgspec.convert(value, ChromeTrace)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise FileFormatError(f"it is a damaged trace ({error!s:.200})") from None
