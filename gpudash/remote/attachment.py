"""Another process as a source. It keeps a copy of that process's history, which therefore outlives it."""

import base64
import contextlib
import itertools
import queue
import socket
import threading
from typing import Any

from gpudash.live import records
from gpudash.live.history import History
from gpudash.live.records import Frame
from gpudash.model import clock, threads
from gpudash.model.errors import InvalidArgumentError, ReadOnlyError, UnavailableError, UnknownJobError
from gpudash.model.feed import LOOKING_COMMANDS, SLOW_COMMANDS, Command, Cursor, Notice, Origin, Update
from gpudash.model.job import Job
from gpudash.model.result import to_json
from gpudash.remote import sockets

_FIRST_COMMANDS = ["set", "sample_streams", "refresh_streams"]
"""What a job accepts if it does not say."""
_MAX_LINE_BYTES = 64 << 20
_PATIENCE_SECONDS = 5.0
_SLOW_PATIENCE_SECONDS = 600.0  # the first snapshot of a history with C++ stacks can take minutes
_COASTING_SECONDS = 1.0  # how far the clock runs past the last frame, so that charts scroll evenly
_LABEL_CHARACTERS = 60


def _job_of(record: dict[str, Any]) -> Job:
    return Job(
        pid=records.expect(record.get("pid"), int, "a pid"),
        command=records.expect(record.get("command"), str, "a command"),
        rank=records.expect(record.get("rank"), int | None, "a rank"),
        group=records.expect(record.get("group"), str | None, "a group"),
        read_only=record.get("read_only") is not False,
    )


class Attachment:
    def __init__(self, pid: int, connection: socket.socket, *, briefly: bool = False) -> None:
        self.pid = pid
        self.job: Job | None = None
        """Known from the first frame on."""
        self.ending: str | None = None
        """Why there will be no more frames."""
        self.is_foreign = False
        """Whether it sent what we cannot read, so that attaching again would only cost it."""
        self.history = History(self._now)
        self._connection = connection
        self._announced: Job | None = None
        self._commands: tuple[str, ...] = ()
        self._stopped_by_itself = False
        self._last_frame = (0.0, clock.now())
        self._settled = threading.Event()
        self._replies: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
        self._command_lock = threading.Lock()
        self._command_ids = itertools.count()
        self._thread = threads.Thread(f"gpudash-attached-{pid}", self._listen)
        with contextlib.suppress(OSError):
            connection.send(to_json({"id": -1, "do": "watch", "briefly": briefly}) + b"\n", sockets.SEND_FLAGS)
        self._thread.start()

    def wait_for_history(self, seconds: float = _PATIENCE_SECONDS) -> None:
        self._settled.wait(seconds)

    def _now(self) -> float:
        when, received_at = self._last_frame
        return when if self.ending else round(when + min(clock.now() - received_at, _COASTING_SECONDS), 3)

    def _listen(self) -> None:
        ending = "The process has ended without a word: it was killed, or it crashed"
        try:
            with self._connection, self._connection.makefile("rb") as lines:
                while (line := lines.readline(_MAX_LINE_BYTES)).endswith(b"\n"):
                    threads.stay_unnoticed()
                    self._take(records.parse(line))
        except OSError:
            pass
        except records.MALFORMED as error:
            ending, self.is_foreign = f"The process cannot be understood: {error}", True
        self.ending = "The process has ended, or stopped gpudash" if self._stopped_by_itself else ending
        if self.job:
            self._put_origin(self.job)
        self._settled.set()
        self._replies.put({})

    def _take(self, record: dict[str, Any]) -> None:
        match record.get("kind"):
            case "job" if record.get("protocol") != sockets.PROTOCOL:
                raise ValueError("it runs a version of gpudash with another protocol")
            case "job":
                self._announced = _job_of(record)
                self._commands = tuple(records.expect(record.get("commands", _FIRST_COMMANDS), list, "commands"))
            case "rows":
                self.history.absorb(records.frame_of(record))
            case "frame" if self._announced:
                self._take_frame(records.frame_of(record), self._announced)
            case "piece":
                self._replies.put(record | {"data": base64.b64decode(records.expect(record.get("data"), str, "data"))})
            case "reply":
                self._replies.put(record)

    def _take_frame(self, frame: Frame, job: Job) -> None:
        origin = frame.parts.pop("origin", None)
        self._stopped_by_itself |= isinstance(origin, dict) and origin.get("state") == "ended"
        self._last_frame = (frame.time, clock.now())
        self.history.absorb(frame)
        if job != self.job:
            self._put_origin(job)
            self.job = job
            self._settled.set()

    def _put_origin(self, job: Job) -> None:
        command = job.command[:_LABEL_CHARACTERS] + "…" * (len(job.command) > _LABEL_CHARACTERS)
        description = f"{command}, {'' if job.rank is None else f'rank {job.rank}, '}pid {self.pid}"
        origin = Origin(state="ended", description=description)
        if not self.ending:
            commands = tuple(name for name in self._commands if name in LOOKING_COMMANDS or not job.read_only)
            origin = Origin(state="live", description=description, process=f"pid {self.pid}", commands=commands)
        self.history.put("origin", origin)

    def update_since(self, cursor: Cursor | None) -> Update:
        notice = None
        if self.ending:
            level: Any = "info" if self._stopped_by_itself else "warning"
            notice = Notice(level=level, text=f"{self.ending}. This is its history up to then.")
        elif clock.now() - self._last_frame[1] > _PATIENCE_SECONDS:
            notice = Notice(
                level="warning", text="The process is not answering. It may be stopped, or holding the GIL."
            )
        self.history.put("source_notice", notice)
        return self.history.update_since(cursor)

    def run(self, command: Command) -> bytes | None:
        patience = _SLOW_PATIENCE_SECONDS if command.get("do") in SLOW_COMMANDS else _PATIENCE_SECONDS / 2
        if not self._command_lock.acquire(timeout=patience):
            raise UnavailableError("The process is still busy with an earlier request. Try again.")
        try:
            command_id = next(self._command_ids)
            line = to_json({**command, "id": command_id}) + b"\n"
            if len(line) > sockets.MAX_COMMAND_BYTES:
                raise InvalidArgumentError(f"A command can have at most {sockets.MAX_COMMAND_BYTES} bytes.")
            with contextlib.suppress(OSError):  # then the listener has ended too, or the wait below will
                self._connection.send(line, sockets.SEND_FLAGS | socket.MSG_DONTWAIT)
            return self._answer_to(command_id, patience)
        finally:
            self._command_lock.release()

    def _answer_to(self, command_id: int, patience: float) -> bytes | None:
        pieces = []
        while not (self.ending and self._replies.empty()):
            try:
                reply = self._replies.get(timeout=patience)
            except queue.Empty:
                raise UnavailableError("The process is not answering. It will act on this if it resumes.") from None
            if reply.get("id") != command_id:
                continue
            if reply["kind"] == "piece":
                pieces.append(reply["data"])
            elif reply.get("refusal"):
                raise (ReadOnlyError if reply.get("read_only") else UnavailableError)(str(reply["refusal"]))
            else:
                return b"".join(pieces) or None
        raise UnavailableError(f"{self.ending}.")

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)
        self._thread.join(_PATIENCE_SECONDS)


def attach(pid: int, *, briefly: bool = False) -> Attachment:
    """With the history so far, or only its last seconds if `briefly`."""
    connection = sockets.connect(pid)
    if connection is None:
        others = ", ".join(map(str, sockets.listed_pids())) or "none"
        raise UnknownJobError(
            f"No process {pid} of this user is published (published now: {others}). "
            "Call gpudash.publish() in it, or start it with `gpudash run`."
        )
    attachment = Attachment(pid, connection, briefly=briefly)
    attachment.wait_for_history()
    if attachment.job is None:
        reason = attachment.ending or "It is not answering; it may be stopped, or holding the GIL"
        attachment.close()
        raise UnavailableError(f"Cannot attach to process {pid}. {reason}.")
    return attachment
