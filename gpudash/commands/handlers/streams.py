"""Handles the commands that turn the sampling of streams on and off, and refresh their memory."""

from gpudash.commands.callers import Caller
from gpudash.commands.handlers.registry import handle
from gpudash.commands.table import NoteStreamsViewed, RefreshStreams, SampleStreams
from gpudash.sampling import lifecycle


@handle.register
def sample_streams(command: SampleStreams, _caller: Caller) -> None:
    lifecycle.require().streams.set_sampling(on=command.on)


@handle.register
def refresh_streams(_command: RefreshStreams, _caller: Caller) -> None:
    lifecycle.require().streams.refresh_memory()


@handle.register
def note_streams_viewed(_command: NoteStreamsViewed, _caller: Caller) -> None:
    lifecycle.require().streams.note_viewed()
