"""Reads a recording, a snapshot or a trace for a comparison, whichever a file holds."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from gpudash.analysis.runs import rank_findings, rank_summaries, recorded
from gpudash.analysis.runs.rank_summaries import RankSummary
from gpudash.analysis.runs.recorded import RecordedRun
from gpudash.analysis.snapshot.contents import Contents
from gpudash.analysis.snapshot.tables import Tables
from gpudash.analysis.trace.tables import TraceTables
from gpudash.analysis.trace.trace_analysis import TraceAnalysis
from gpudash.files import rank_names
from gpudash.files.inputs import InputFile
from gpudash.files.loader import ReaderProcess
from gpudash.files.progress import progress_bar
from gpudash.model.errors import FileAccessError, FileFormatError
from gpudash.model.rank_files import RankComparison, RankFile
from gpudash.model.steps import StepBatch
from gpudash.model.units import counted
from gpudash.recording import recording_file
from gpudash.recording.recording_file import Recording
from gpudash.sources.replay import history_at

RunFile = Recording | Contents | TraceAnalysis

_ENOUGH_STEPS_AND_SAMPLES = 50_000


def read(path: Path, *, is_quiet: bool = False) -> RunFile:
    opened = InputFile(path)
    if recording_file.is_recording(opened):
        return recording_file.read(opened)
    with ReaderProcess(opened, is_brief=True) as reader:
        kind, packed = reader.quiet_result() if is_quiet else reader.result()
    if kind == "trace":
        return TraceAnalysis(TraceTables.unpack(packed), path.name)
    return Contents(Tables.unpack(packed), path.name)


def _start_of(recording: Recording) -> float:
    """The first frame is written a moment after the recording began, and has what the sampler saw before that too."""
    stated = recording.header.get("start_time")
    return min(stated, recording.start) if isinstance(stated, float) else recording.start


def recorded_run(recording: Recording) -> RecordedRun:
    update = history_at(recording, recording.end).update_since(None)
    return recorded.summarize(update, _start_of(recording), is_whole=not recording.flaw)


def _batches_backwards(recording: Recording) -> Iterator[StepBatch]:
    for chapter in reversed(range(recording.chapter_count)):
        for frame in reversed(recording.frames(chapter)[0]):
            yield from (batch for batch in reversed(frame.steps) if batch.start_time >= _start_of(recording))


def main_loop(recording: Recording) -> list[StepBatch]:
    """Gives the latest steps of the loop that took longest, which an evaluation after the training is not."""
    batches, room = [], _ENOUGH_STEPS_AND_SAMPLES
    for batch in _batches_backwards(recording):
        batches.append(batch)
        if (room := room - len(batch.microseconds) - len(batch.samples)) < 0:
            break
    times = Counter[int]()
    for batch in batches:
        times[batch.loop] += sum(batch.microseconds)
    longest = max(times, key=times.__getitem__, default=None)
    return [batch for batch in reversed(batches) if batch.loop == longest]


def summary_of(path: Path, folder: Path) -> RankSummary:
    file = RankFile(path=str(path), name=str(path.relative_to(folder)), kind=None, rank=rank_names.rank_in_name(path))

    def known_as(kind: str, stated_rank: object = None) -> RankFile:
        return replace(file, kind=kind, rank=stated_rank if type(stated_rank) is int else file.rank)  # type: ignore[arg-type]

    try:
        match read(path, is_quiet=True):
            case Recording() as found:
                return rank_summaries.of_recording(known_as("recording", found.header.get("rank")), recorded_run(found))
            case Contents() as contents:
                return rank_summaries.of_snapshot(known_as("snapshot"), contents)
            case trace:
                return rank_summaries.of_trace(known_as("trace", trace.tables.rank), trace)
    except (FileAccessError, FileFormatError) as error:
        return RankSummary(replace(file, oddities=("cannot be read",), missing={"kind": str(error)}))


def compare_ranks(paths: Sequence[Path], notes: Sequence[str]) -> RankComparison:
    """Reads one file at a time. One that cannot be read costs only its own row, unless none can."""
    summaries, folder = [], Path(os.path.commonpath([path.parent for path in paths]))
    with progress_bar(counted(len(paths), "file")) as on_progress:
        for path in paths:
            summaries.append(summary_of(path, folder))
            on_progress(len(summaries) / len(paths))
    if not any(each.file.kind for each in summaries):
        read(paths[0])
    return rank_findings.compare(summaries, notes)
