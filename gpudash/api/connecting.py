"""Turns a call's `source=` into a client, so that no call has to know where it runs."""

from gpudash.api.paths import input_path, is_pid
from gpudash.commands.client import Client
from gpudash.model.errors import InvalidArgumentError, briefly
from gpudash.recording import recording_file
from gpudash.sources.local import ProgramSource
from gpudash.sources.published import attach
from gpudash.sources.replay import ReplaySource


def open_recording(path: object) -> ReplaySource:
    return ReplaySource(recording_file.read(input_path(path)))


def connect(source: object, *, hint: str = "") -> Client:
    """Reaches this process, or the published one with that pid. `hint` is added to the error for anything else."""
    if source is None:
        return Client(ProgramSource())
    if not is_pid(source):
        raise InvalidArgumentError(f"source= takes a published process's pid, not {briefly(source)}. {hint}".strip())
    return Client(attach(source, briefly=True))


def connect_or_open(source: object) -> Client:
    """The same as `connect`, but a path opens a recording."""
    return connect(source) if source is None or is_pid(source) else Client(open_recording(source))


def connect_for_history(source: object) -> Client:
    """The same as `connect_or_open`, but a published process sends its whole history, and not only the last seconds."""
    return Client(attach(source)) if is_pid(source) else connect_or_open(source)
