"""Runs `torch.profiler`, which belongs to the thread that starts it."""

import gzip
import io
import os
import shutil
import tempfile
import threading
import time
from pathlib import Path
from typing import ClassVar

from gpudash.backend.torch import streams, torch_access
from gpudash.backend.torch.capture_gate import gate
from gpudash.model import forks
from gpudash.model.errors import UnavailableError, first_line, warnings_ignored
from gpudash.model.trace import Captured

COST = (
    "A capture slows launching while it runs, and then pauses the thread to wait for the GPU and save the trace. "
    "The first takes seconds to start. CUPTI can stay attached, which others have measured as 10 to 20% slower "
    "launches for the rest of the process."
)

_starting = threading.Lock()


@forks.in_child
def _new_lock() -> None:
    global _starting  # noqa: PLW0603
    _starting = threading.Lock()


def is_graph_being_captured() -> bool:
    with gate as clear:
        return not clear or streams.is_any_capturing()


def check_free() -> None:
    if torch_access.profiler_is_active():
        raise UnavailableError("Another profiler is active, and a process can have only one. End that one first.")
    if is_graph_being_captured():
        raise UnavailableError("A CUDA graph is being captured, and a profiler would ruin it. Try again afterwards.")


class Profiler:
    """One run of `torch.profiler`. It starts at once, and must be stopped on the same thread."""

    last: ClassVar[Captured | None] = None
    """The process's latest."""
    _requested: ClassVar["Profiler | None"] = None

    def __init__(self, label: str, *, was_requested: bool = False) -> None:
        """One that `was_requested` from outside the program gives way to the program's own."""
        torch = torch_access.load()
        if Profiler._requested:
            Profiler._requested._give_way()
        self.thread = threading.current_thread()
        self.is_running = self.has_ended = False
        """Neither is true while it saves."""
        self.captured: Captured | None = None
        self.failure: str | None = None
        """Why its trace could not be saved."""
        self._name = f"{label}, {time.strftime('%H:%M:%S')}"
        self._pid = os.getpid()
        kinds = torch.profiler.ProfilerActivity
        with _starting, warnings_ignored():  # the trace itself says what it lacks
            check_free()
            self._profile = torch.profiler.profile(
                activities={kinds.CPU, kinds.CUDA} & torch.profiler.supported_activities()
            )
            try:
                self._profile.start()
            except RuntimeError as error:
                raise UnavailableError(f"torch's profiler did not start: {first_line(error)}") from None
            self._unhook = torch_access.before_a_profiler_starts(self._give_way)
            self.is_running = True
            Profiler._requested = self if was_requested else None

    def _give_way(self) -> None:
        if threading.current_thread() is self.thread:
            self.stop("It ended early, because the program started a profiler of its own.")

    def stop(self, warning: str | None = None, *, keep: bool = True) -> None:
        if not self.is_running or self._pid != os.getpid():
            return
        self.is_running, Profiler._requested = False, None
        self._unhook()
        try:
            with warnings_ignored():
                try:
                    warning = self._wait_for_gpus() or warning
                finally:
                    # Or torch would wait for the current GPU, which ruins a graph capture and can make a context.
                    self._profile.profiler.use_device = None
                    self._profile.stop()
                if keep:
                    trace_id, why_empty = os.urandom(6).hex(), torch_access.why_cuda_is_off()
                    Profiler.last = self.captured = Captured(trace_id, self._name, why_empty, warning, self._export())
        except (RuntimeError, OSError) as error:
            self.failure = f"The trace could not be saved: {first_line(error)}"
        finally:
            del self._profile
            self.has_ended = True

    @staticmethod
    def _wait_for_gpus() -> str | None:
        """Waits for all queued work, or gives the reason why it did not."""
        if is_graph_being_captured():
            return "It ended during a CUDA graph capture, so work that was still queued is not in it."
        try:
            torch_access.synchronize_used_devices()
        except RuntimeError as error:
            return f"The GPU failed before it ended: {first_line(error)}"
        return None

    def _export(self) -> bytes:
        packed = io.BytesIO()
        with tempfile.TemporaryDirectory(prefix="gpudash-") as folder:
            path = Path(folder, "trace.json")
            self._profile.export_chrome_trace(str(path))
            with path.open("rb") as file, gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=1) as packer:
                shutil.copyfileobj(file, packer)
        return packed.getvalue()
