"""A job that has ended, as an earlier load of a served page saved it."""

from dataclasses import replace
from typing import Any

import msgspec

from gpudash.commands.table import Command
from gpudash.histories import records
from gpudash.histories.store import HistoryStore
from gpudash.model.errors import UnavailableError
from gpudash.model.job import Job
from gpudash.model.result import to_json
from gpudash.model.updates import PARTS_ONLY, Cursor, Notice, Origin, Update
from gpudash.sources.published import PublishedSource

_UNSEEN = "The process ended while no page was open"


def to_bytes(source: PublishedSource) -> bytes:
    """Saves a job that has ended with all its history. Of one that still runs, it saves just enough to list it."""
    update = source.update_since(None if source.ending else PARTS_ONLY)
    parts = dict(update.parts)
    if not source.ending:
        parts["origin"] = Origin(state="ended", description=parts["origin"].description)
        parts["source_notice"] = Notice(level="info", text=f"{_UNSEEN}. Only its snapshots are kept.")
    about = {"job": source.job, "ending": source.ending or _UNSEEN, "failure": source.failure}
    return to_json(vars(replace(update, parts=parts)) | about | {"time": update.now})


class SavedJob:
    """A source with the same attributes as a `PublishedSource` whose process has ended."""

    is_answering, is_unreadable = True, False

    def __init__(self, source_id: str, saved: bytes) -> None:
        record = records.parse(saved)
        frame = records.frame_of(record)
        self.job: Job | None = msgspec.convert(record["job"], Job)
        self.pid: int = record["job"]["pid"]
        self.ending: str | None = record["ending"]
        self.failure: str | None = record["failure"]
        self.history = HistoryStore(lambda: frame.time, source_id)
        self.history.absorb(frame)

    def update_since(self, cursor: Cursor | None) -> Update:
        return self.history.update_since(cursor)

    def run(self, _command: Command[Any]) -> Any:
        raise UnavailableError(f"{self.ending}.")

    def close(self) -> None:
        pass
