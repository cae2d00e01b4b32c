"""Lets this user's other processes watch this one. docs/jobs.md has the protocol.

One thread serves every viewer and, until publishing ends, blocks on none. One that does not read is not written to.
"""

import base64
import contextlib
import logging
import os
import selectors
import socket
import threading
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from gpudash.backend import identity
from gpudash.backend.python.descriptors import Socket
from gpudash.commands import messages
from gpudash.commands.client import Client
from gpudash.commands.handlers import HANDLED
from gpudash.commands.messages import Message
from gpudash.histories import records
from gpudash.model import clock, failures, forks, threads
from gpudash.model.result import to_json
from gpudash.model.updates import TICK_SECONDS, Cursor, Update
from gpudash.sampling import lifecycle, ooms
from gpudash.sources import sockets
from gpudash.sources.local import SamplerSource
from gpudash.sources.read_only import ReadOnly

_MAX_VIEWERS = 32
_COMMANDS_PER_TICK = 32
_ANNOUNCEMENT_TICKS = 5
_PIECE_BYTES = 1 << 20
_HAND_OVER_SECONDS = 1.5
_STOP_SECONDS = _HAND_OVER_SECONDS + 1


def _line(record: dict[str, Any]) -> bytes:
    return to_json(record) + b"\n"


def _lines_of(update: Update) -> Iterator[bytes]:
    """A long backlog goes series by series, because encoding holds the GIL."""
    samples, buckets, steps = update.samples, update.buckets, update.steps
    if update.after == 0:
        for name, rows in samples.items():
            yield _line(
                {"kind": "rows", "time": update.now, "samples": {name: rows}, "buckets": {name: buckets.get(name, {})}}
            )
        for batch in steps:
            yield _line({"kind": "rows", "time": update.now, "steps": [batch]})
        samples, buckets, steps = {}, {}, ()
    fields = {"samples": samples, "buckets": buckets, "marks": update.marks, "parts": update.parts, "steps": steps}
    yield _line({"kind": "frame", "time": update.now, **fields})


@dataclass(eq=False)
class _Viewer:
    """One connected process, with what it has been sent and what it has asked for."""

    connection: Socket
    source: SamplerSource
    cursor: Cursor | None = None
    """`None` until it asks to watch."""
    is_brief: bool = False
    unsent: bytearray = field(default_factory=bytearray)
    unread: bytes = b""
    commands: deque[bytes] = field(default_factory=deque)
    allowance: int = _COMMANDS_PER_TICK
    events: int = 0
    is_waiting: bool = False
    """For a slow command, which holds up its later ones."""
    reply: bytes | None = None


class Publisher:
    """The socket server that sends this process's history to viewers and runs their commands."""

    def __init__(self, *, read_only: bool) -> None:
        self._listener, self._path = sockets.listen()
        self.read_only = read_only
        self._viewers: list[_Viewer] = []
        self._job_line = b""
        self._selector = selectors.PollSelector()  # unlike epoll, it shares nothing with a forked child
        self._wake_receiver, self._wake_sender = map(Socket, socket.socketpair())
        self._is_open = True
        self._thread = threads.Thread("gpudash-publisher", self._loop)
        self.sampler = lifecycle.hold(self, on_stop=self.close)  # from here on, any thread may close it
        self._thread.start()

    @property
    def is_open(self) -> bool:
        return self._is_open

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            if self._wake_sender.is_ours:
                self._wake_sender.shutdown(socket.SHUT_WR)
            self._thread.join(_STOP_SECONDS)
        lifecycle.release(self)

    def close_sockets(self) -> None:
        """Closes every socket.

        A forked child does so too: while a DataLoader worker held them, viewers would not see the job die.
        """
        self._is_open = False
        for each in (
            self._listener,
            self._wake_receiver,
            self._wake_sender,
            *(viewer.connection for viewer in self._viewers),
        ):
            each.close()

    def _loop(self) -> None:
        self._selector.register(self._listener, selectors.EVENT_READ)
        self._selector.register(self._wake_receiver, selectors.EVENT_READ)
        due, ticks = clock.now(), 0
        while self._is_open:
            with failures.swallowed("publishing"):
                if clock.now() >= due:
                    due, ticks = clock.now() + TICK_SECONDS, ticks + 1
                    if ticks % _ANNOUNCEMENT_TICKS == 1:
                        self._announce_job()
                    self._tick()
            ready = self._selector.select(max(0.0, due - clock.now()))
            threads.stay_unnoticed()
            if not self._listener.is_ours:
                logging.getLogger("gpudash").warning("gpudash: Publishing stopped: the program closed its socket.")
                self.close_sockets()
                break
            for key, events in ready:
                self._handle(key, events)
        with failures.swallowed("ending publishing"):
            self._path.unlink(missing_ok=True)
            self._tick()
            self._hand_over_oom_snapshot()
        for viewer in self._viewers:
            viewer.source.close()
        self.close_sockets()

    def _hand_over_oom_snapshot(self) -> None:
        """Sends pages the last OOM's snapshot, which would end with this process. Only here is a viewer waited for."""
        viewers = [each for each in self._viewers if each.cursor and not each.is_brief]
        kept = ooms.last.snapshot
        if not (viewers and kept and kept.time == getattr(self.sampler.history.parts().get("oom"), "time", None)):
            return
        line = _line({"kind": "oom_snapshot", "time": kept.time, "data": base64.b64encode(kept.tables.pack()).decode()})
        for viewer in viewers if len(line) < sockets.MAX_LINE_BYTES else ():
            with contextlib.suppress(OSError):
                viewer.connection.settimeout(_HAND_OVER_SECONDS / len(viewers))
                viewer.connection.sendall(viewer.unsent + line, sockets.SEND_FLAGS)

    def _handle(self, key: selectors.SelectorKey, events: int) -> None:
        if key.fileobj is self._listener:
            self._accept()
        elif key.fileobj is self._wake_receiver:
            self._wake_receiver.recv(_MAX_VIEWERS)
            for viewer in list(self._viewers):
                self._serve(viewer, selectors.EVENT_WRITE)
        elif key.data in self._viewers:
            self._serve(key.data, events)

    def _announce_job(self) -> None:
        job = identity.this_job(read_only=self.read_only)
        line = _line({"kind": "job", "protocol": sockets.PROTOCOL, "id": _process_id, "commands": HANDLED, **vars(job)})
        if line != self._job_line:
            self._job_line = line
            for viewer in self._viewers:
                viewer.unsent += line
        if not self._path.exists():  # cleaners empty /tmp under a job that runs for weeks
            self._listen_again()

    def _listen_again(self) -> None:
        old, (self._listener, self._path) = self._listener, sockets.listen()
        self._selector.register(self._listener, selectors.EVENT_READ)
        with contextlib.suppress(KeyError):
            self._selector.unregister(old)
        old.close()

    def _accept(self) -> None:
        try:
            connection = Socket(self._listener.accept()[0])
        except OSError:  # such as no descriptor left
            clock.sleep(TICK_SECONDS)
            return
        if len(self._viewers) >= _MAX_VIEWERS or not sockets.is_from_this_user(connection):
            connection.close()
            return
        connection.setblocking(False)
        self._viewers.append(_Viewer(connection, SamplerSource(self.sampler), unsent=bytearray(self._job_line)))
        self._serve(self._viewers[-1], selectors.EVENT_WRITE)

    def _tick(self) -> None:
        encoded: dict[Cursor, tuple[Cursor, bytes]] = {}  # viewers that keep up share one encoding
        for viewer in list(self._viewers):
            if viewer.cursor and not viewer.unsent:
                if viewer.cursor not in encoded:
                    update = viewer.source.update_since(viewer.cursor)
                    encoded[viewer.cursor] = update.cursor, b"".join(_lines_of(update))
                viewer.cursor, lines = encoded[viewer.cursor]
                viewer.unsent += lines
            viewer.allowance = _COMMANDS_PER_TICK
            self._serve(viewer, selectors.EVENT_WRITE)

    def _serve(self, viewer: _Viewer, events: int) -> None:
        try:
            if events & selectors.EVENT_READ and viewer.events & selectors.EVENT_READ:
                self._read(viewer)
            self._queue_reply(viewer)
            self._flush(viewer)
            while viewer.commands and viewer.allowance and not viewer.unsent and not viewer.is_waiting:
                viewer.allowance -= 1
                self._answer(viewer, records.parse(viewer.commands.popleft()))
                self._flush(viewer)
        except Exception as error:
            if not isinstance(error, (OSError, *records.MALFORMED)):  # with those it has gone, or is no viewer of ours
                failures.note("serving a viewer", error)
            self._select(viewer, 0)
            self._viewers.remove(viewer)
            viewer.source.close()
            viewer.connection.close()
        else:
            reading = selectors.EVENT_READ if viewer.allowance and not viewer.commands else 0
            self._select(viewer, reading | (selectors.EVENT_WRITE if viewer.unsent else 0))

    def _select(self, viewer: _Viewer, events: int) -> None:
        if events != viewer.events:
            if viewer.events:
                self._selector.unregister(viewer.connection)
            if events:
                self._selector.register(viewer.connection, events, viewer)
            viewer.events = events

    def _read(self, viewer: _Viewer) -> None:
        with contextlib.suppress(BlockingIOError):
            received = viewer.connection.recv(sockets.MAX_COMMAND_BYTES)
            *lines, viewer.unread = (viewer.unread + received).split(b"\n")
            if not received or max(map(len, [*lines, viewer.unread])) > sockets.MAX_COMMAND_BYTES:
                raise ConnectionError
            viewer.commands += lines

    def _flush(self, viewer: _Viewer) -> None:
        if viewer.unsent:
            with contextlib.suppress(BlockingIOError):
                del viewer.unsent[: viewer.connection.send(viewer.unsent, sockets.SEND_FLAGS)]

    def _answer(self, viewer: _Viewer, message: Message) -> None:
        records.expect(message.get("id"), int, "an id")
        if message.get("do") == "watch" and viewer.cursor is None:
            history, briefly = self.sampler.history, message.get("briefly") is True
            viewer.is_brief = briefly
            self._queue(viewer, history.latest_update(sockets.BRIEF_SECONDS) if briefly else history.update_since(None))
        elif messages.is_slow(message):
            viewer.is_waiting = True
            threads.Thread(threads.REQUEST_THREAD, lambda: self._reply_later(viewer, message)).start()
        else:
            viewer.reply = self._reply_to(viewer, message)
            self._queue_reply(viewer)

    def _reply_later(self, viewer: _Viewer, message: Message) -> None:
        viewer.reply = self._reply_to(viewer, message)
        with contextlib.suppress(OSError):  # publishing has ended
            self._wake_sender.send(b".", sockets.SEND_FLAGS)

    def _reply_to(self, viewer: _Viewer, message: Message) -> bytes:
        client = Client(ReadOnly(viewer.source, "The job was published") if self.read_only else viewer.source)
        answer = b""
        outcome: dict[str, Any] = {"refusal": None}
        try:
            answer = client.answer(message) or b""
        except Exception as error:
            outcome = messages.encode_error(failures.refusal_for("running a viewer's command", error), error)
        pieces = (answer[start : start + _PIECE_BYTES] for start in range(0, len(answer), _PIECE_BYTES))
        lines = [
            _line({"kind": "piece", "id": message["id"], "data": base64.b64encode(each).decode()}) for each in pieces
        ]
        return b"".join([*lines, _line({"kind": "reply", "id": message["id"], **outcome})])

    def _queue_reply(self, viewer: _Viewer) -> None:
        if reply := viewer.reply:
            if viewer.cursor:  # the change comes first, so that it is there when the reply is
                self._queue(viewer, viewer.source.update_since(viewer.cursor))
            viewer.unsent += reply
            viewer.reply, viewer.is_waiting = None, False

    def _queue(self, viewer: _Viewer, update: Update) -> None:
        viewer.cursor = update.cursor
        viewer.unsent += b"".join(_lines_of(update))


_lock = threading.Lock()
_publisher: Publisher | None = None
_process_id = os.urandom(4).hex()
"""Unlike a pid, it is never reused, so a viewer can file what it keeps of this process under it."""


def publish(*, read_only: bool) -> Publisher:
    """The process's one publisher. Once read-only it stays so, whatever a later call says."""
    global _publisher  # noqa: PLW0603
    with _lock:
        read_only |= bool(_publisher and _publisher.read_only)
        if _publisher is None or not _publisher.is_open:
            _publisher = Publisher(read_only=read_only)
        _publisher.read_only |= read_only
        return _publisher


@forks.in_child
def _forget_in_child() -> None:
    global _lock, _publisher, _process_id
    if _publisher:
        _publisher.close_sockets()
    _lock, _publisher, _process_id = threading.Lock(), None, os.urandom(4).hex()
