"""A job as an earlier list saved it: that of another load of a served page, or of another run of a cell."""

import base64
from dataclasses import replace
from typing import Any

import msgspec

from gpudash.commands.table import Command, GetOomSnapshot
from gpudash.histories import records
from gpudash.histories.store import HistoryStore
from gpudash.model.errors import UnavailableError
from gpudash.model.job import Job
from gpudash.model.result import to_json
from gpudash.model.updates import PARTS_ONLY, Cursor, Notice, Origin, Update
from gpudash.sources.published import NOT_ANSWERING, PublishedSource

_UNSEEN = "The process ended while no page was open"


def to_bytes(source: PublishedSource) -> bytes:
    """Saves a job that has ended with all its history. Of one that still runs, it saves just enough to list it."""
    update = source.update_since(None if source.ending else PARTS_ONLY)
    parts = dict(update.parts)
    if not source.ending:
        parts["origin"] = Origin(state="ended", description=parts["origin"].description)
        parts["source_notice"] = Notice(level="info", text=f"{_UNSEEN}. Only its snapshots are kept.")
    about = {"job": source.job, "ending": source.ending or _UNSEEN, "failure": source.failure}
    about["oom_snapshot"] = base64.b64encode(source.oom_snapshot or b"").decode()
    return to_json(vars(replace(update, parts=parts)) | about | {"time": update.now})


class SavedJob:
    """A source with the same attributes as a `PublishedSource` whose process has ended."""

    is_unreadable = False

    def __init__(self, source_id: str, saved: bytes) -> None:
        record = records.parse(saved)
        frame = records.frame_of(record)
        self.job: Job | None = msgspec.convert(record["job"], Job)
        self.pid: int = record["job"]["pid"]
        self.ending: str | None = record["ending"]
        self.failure: str | None = record["failure"]
        self.history = HistoryStore(lambda: frame.time, source_id)
        self.history.absorb(frame)
        self._oom_snapshot = base64.b64decode(record["oom_snapshot"])
        self.is_answering = True
        self._was_running, self._as_saved = self.ending == _UNSEEN, frame.parts

    def note_whether_stopped(self, *, is_stopped: bool) -> None:
        """A job that was saved while it ran may not have ended after all: it may be there, and not answering."""
        if self._was_running:
            origin = self._as_saved["origin"]
            self.ending, self.is_answering = None if is_stopped else _UNSEEN, not is_stopped
            self.history.put("is_silent", is_stopped)
            self.history.put("source_notice", NOT_ANSWERING if is_stopped else self._as_saved["source_notice"])
            self.history.put(
                "origin", replace(origin, state="live", process=f"pid {self.pid}") if is_stopped else origin
            )

    def update_since(self, cursor: Cursor | None) -> Update:
        return self.history.update_since(cursor)

    def run(self, command: Command[Any]) -> Any:
        if isinstance(command, GetOomSnapshot) and self._oom_snapshot:
            return self._oom_snapshot
        raise UnavailableError(f"{self.ending}." if self.ending else NOT_ANSWERING.text)

    def close(self) -> None:
        pass
