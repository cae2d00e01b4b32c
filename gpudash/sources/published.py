"""Another process as a source. It keeps a copy of that process's history, which therefore outlives it."""

import base64
import contextlib
import itertools
import queue
import re
import socket
import threading
from typing import Any

import msgspec

from gpudash.commands import messages
from gpudash.commands.table import Command, GetOomSnapshot, NoteViewer, SetSettings, UndoSettings, name_of
from gpudash.histories import parts, records
from gpudash.histories.records import FrameRecord
from gpudash.histories.store import HistoryStore
from gpudash.model import clock, threads
from gpudash.model.errors import InvalidArgumentError, UnavailableError, UnknownJobError
from gpudash.model.job import Job
from gpudash.model.result import to_json
from gpudash.model.updates import Cursor, Notice, Origin, Update
from gpudash.sources import older_jobs, sockets
from gpudash.sources.read_only import read_only_among

_FIRST_COMMANDS = ["set", "sample_streams", "refresh_streams"]
"""What a job accepts if it does not say."""
FIRST_FRAME_SECONDS = 3.0
_TIMEOUT_SECONDS = 5.0
_SLOW_TIMEOUT_SECONDS = 600.0  # the first snapshot of a history with C++ stacks can take minutes
_EXTRAPOLATED_SECONDS = 1.0  # how far the clock runs past the last frame, so that charts scroll evenly
_UNAWAITED = -1
_LABEL_CHARACTERS = 60
NOT_ANSWERING = Notice(level="warning", text="The process is not answering. It may be stopped, or holding the GIL.")
_PROCESS_ID = re.compile(r"[0-9a-f]{8}")


def _job_of(record: dict[str, Any]) -> Job:
    return Job(
        pid=records.expect(record.get("pid"), int, "a pid"),
        command=records.expect(record.get("command"), str, "a command"),
        rank=records.expect(record.get("rank"), int | None, "a rank"),
        group=records.expect(record.get("group"), str | None, "a group"),
        read_only=record.get("read_only") is not False,
    )


class PublishedSource:
    """A connection to a published process, with a copy of its history that outlives it."""

    def __init__(self, pid: int, connection: socket.socket, *, briefly: bool = False) -> None:
        self.pid = pid
        self.job: Job | None = None
        """Known from the first frame on."""
        self.ending: str | None = None
        """Why there will be no more frames."""
        self.is_unreadable = False
        """Whether it sent what we cannot read, so that attaching again would only cost it."""
        self.oom_snapshot: bytes | None = None
        """That of its last OOM, as packed tables, if it sent that as it ended."""
        self.history = HistoryStore(self._now, f"pid{pid}")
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
            connection.send(to_json({"id": _UNAWAITED, "do": "watch", "briefly": briefly}) + b"\n", sockets.SEND_FLAGS)
        self._thread.start()

    @property
    def is_answering(self) -> bool:
        patience = _TIMEOUT_SECONDS if self.job else FIRST_FRAME_SECONDS
        return bool(self.ending) or clock.now() - self._last_frame[1] < patience

    @property
    def failure(self) -> str | None:
        """How it ended, unless that was well or it still runs."""
        if not self.ending:
            return None
        crash = self.history.parts().get("crash_notice")
        return crash.text if crash else None if self._stopped_by_itself else self.ending

    def wait_for_history(self, seconds: float = _TIMEOUT_SECONDS) -> None:
        self._settled.wait(seconds)

    def _now(self) -> float:
        when, received_at = self._last_frame
        return when if self.ending else round(when + min(clock.now() - received_at, _EXTRAPOLATED_SECONDS), 3)

    def _listen(self) -> None:
        ending = "The process has ended without a word: it was killed, or it crashed"
        try:
            with self._connection, self._connection.makefile("rb") as lines:
                while (line := lines.readline(sockets.MAX_LINE_BYTES)).endswith(b"\n"):
                    threads.stay_unnoticed()
                    self._take(records.parse(line))
        except OSError:
            pass
        except records.MALFORMED as error:
            ending, self.is_unreadable = f"The process cannot be understood: {error}", True
        if self._stopped_by_itself:
            has_crashed = "crash_notice" in self.history.parts()
            ending = "The process has ended" if has_crashed else "The process has ended, or stopped gpudash"
        self.ending = ending
        if self.job:
            self._put_origin(self.job)
        self._settled.set()
        self._replies.put({})

    def _take(self, record: dict[str, Any]) -> None:
        match record.get("kind"):
            case "job" if record.get("protocol") != sockets.PROTOCOL:
                raise ValueError("it runs a version of gpudash with another protocol")
            case "job":
                if self._announced is None and _PROCESS_ID.fullmatch(given := str(record.get("id"))):
                    self.history = HistoryStore(self._now, given)
                self._announced = _job_of(record)
                self._commands = msgspec.convert(record.get("commands", _FIRST_COMMANDS), tuple[str, ...])
            case "rows":
                self.history.absorb(records.frame_of(record))
            case "frame" if self._announced:
                self._take_frame(records.frame_of(record), self._announced)
            case "oom_snapshot":
                self.oom_snapshot = base64.b64decode(records.expect(record.get("data"), str, "data"))
            case "piece":
                self._replies.put(record | {"data": base64.b64decode(records.expect(record.get("data"), str, "data"))})
            case "reply" if record.get("id") != _UNAWAITED:
                self._replies.put(record)

    def _take_frame(self, frame: FrameRecord, job: Job) -> None:
        origin = frame.parts.pop("origin", None)
        self._stopped_by_itself |= origin is not None and origin.state == "ended"
        self._last_frame = (frame.time, clock.now())
        self.history.absorb(frame)
        if job != self.job:
            self._put_origin(job)
            self.job = job
            self._settled.set()

    def _put_origin(self, job: Job) -> None:
        command = job.command[:_LABEL_CHARACTERS] + "…" * (len(job.command) > _LABEL_CHARACTERS)
        description = f"{command}, {'' if job.rank is None else f'rank {job.rank}, '}pid {self.pid}"
        origin = Origin(
            state="ended", description=description, commands=(name_of(GetOomSnapshot),) * bool(self.oom_snapshot)
        )
        if not self.ending:
            commands = read_only_among(self._commands) if job.read_only else self._commands
            origin = Origin(state="live", description=description, process=f"pid {self.pid}", commands=commands)
        self.history.put("origin", origin)

    def update_since(self, cursor: Cursor | None) -> Update:
        notice = None
        if self.ending and "crash_notice" not in self.history.parts():
            level: Any = "info" if self._stopped_by_itself else "warning"
            notice = Notice(level=level, text=f"{self.ending}. This is its history up to then.")
        elif not self.is_answering:
            notice = NOT_ANSWERING
        elif remark := parts.damage_remark(self.history.parts()):
            notice = Notice(level="warning", text=remark)
        self.history.put("source_notice", notice)
        self.history.put("is_silent", not self.is_answering)
        return self.history.update_since(cursor)

    def run(self, command: Command[Any]) -> Any:
        if isinstance(command, NoteViewer):
            return self._note_viewer()
        if isinstance(command, GetOomSnapshot) and self.oom_snapshot:
            return self.oom_snapshot
        timeout = _SLOW_TIMEOUT_SECONDS if command.is_slow else _TIMEOUT_SECONDS / 2
        if not self._command_lock.acquire(timeout=timeout):
            raise UnavailableError("The process is still busy with an earlier request. Try again.")
        try:
            command_id = next(self._command_ids)
            line = to_json(messages.encode_command(command) | {"id": command_id}) + b"\n"
            if len(line) > sockets.MAX_COMMAND_BYTES:
                raise InvalidArgumentError(f"A command can have at most {sockets.MAX_COMMAND_BYTES} bytes.")
            before = self.history.parts()
            with contextlib.suppress(OSError):  # then the listener has ended too, or the wait below will
                self._connection.send(line, sockets.SEND_FLAGS | socket.MSG_DONTWAIT)
            answer = self._answer_to(command_id, timeout)
            if not answer and isinstance(command, SetSettings | UndoSettings):
                return older_jobs.settings_changed(command, before, self.history.parts())
            return messages.decode_result(command, answer)
        finally:
            self._command_lock.release()

    def _note_viewer(self) -> None:
        """Tells a job that has something costly running that it is still watched. No reply is waited for."""
        if self.is_answering and self.history.parts().get("costs"):
            line = to_json(messages.encode_command(NoteViewer()) | {"id": _UNAWAITED}) + b"\n"
            with contextlib.suppress(OSError):
                self._connection.send(line, sockets.SEND_FLAGS | socket.MSG_DONTWAIT)

    def _answer_to(self, command_id: int, timeout: float) -> bytes:
        pieces = []
        while not (self.ending and self._replies.empty()):
            try:
                reply = self._replies.get(timeout=timeout)
            except queue.Empty:
                raise UnavailableError("The process is not answering. It will act on this if it resumes.") from None
            if reply.get("id") != command_id:
                continue
            if reply["kind"] == "piece":
                pieces.append(reply["data"])
            elif reply.get("refusal"):
                raise messages.decode_error(reply)
            else:
                return b"".join(pieces)
        raise UnavailableError(f"{self.ending}.")

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)
        self._thread.join(_TIMEOUT_SECONDS)


def attach(pid: int, *, briefly: bool = False) -> PublishedSource:
    """Connects to a published process and fetches its history so far, or only its last seconds if `briefly`."""
    connection = sockets.connect(pid)
    if connection is None:
        others = ", ".join(map(str, sockets.listed_pids())) or "none"
        raise UnknownJobError(
            f"No process {pid} of this user is published (published now: {others}). "
            "Call gpudash.publish() in it, or start it with `gpudash run`."
        )
    source = PublishedSource(pid, connection, briefly=briefly)
    source.wait_for_history()
    if source.job is None:
        reason = source.ending or "It is not answering; it may be stopped, or holding the GIL"
        source.close()
        raise UnavailableError(f"Cannot attach to process {pid}. {reason}.")
    return source
