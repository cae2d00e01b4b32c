"""Appends what the sampler sees to a file, once a second."""

import threading
from pathlib import Path
from typing import Any, Self

from gpudash.live import lifecycle
from gpudash.live.recording import Encoder
from gpudash.model.errors import ExistingFileError, FileAccessError, MissingFileError
from gpudash.model.feed import Cursor, Notice
from gpudash.model.version import __version__

_FRAME_SECONDS = 1.0
_FRAMES_PER_MEMBER = 60


class Recorder:
    """A recording in progress. It ends with `stop()`, a `with` block, `gpudash.stop()` or the process."""

    def __init__(self, path: Path, *, overwrite: bool) -> None:
        self.path = path
        self.error: str | None = None
        """Why the recording stopped by itself, such as a full disk."""
        self._encoder = Encoder()
        try:
            # Unbuffered, so that a forked child has nothing of ours to flush.
            self._file = path.open("wb" if overwrite else "xb", buffering=0)
            self._write(self._encoder.header({"gpudash": __version__}))
        except FileExistsError:
            raise ExistingFileError(f"{path} exists. Choose another name, or pass overwrite=True.") from None
        except OSError as error:
            kind = MissingFileError if isinstance(error, FileNotFoundError) else FileAccessError
            raise kind(f"Cannot write {path}: {error.strerror}.") from None
        self._cursor: Cursor | None = None
        self._parts: dict[str, Any] = {}
        self._frame_count = 0
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._loop, name="gpudash-recorder", daemon=True)
        self._history = lifecycle.hold(self, on_stop=self._finish).history
        self._thread.start()

    def stop(self) -> None:
        self._finish()
        lifecycle.release(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        state = self.error or ("recording" if self._thread.is_alive() else "stopped")
        return f"<Recorder {self.path}: {state}>"

    def _finish(self) -> None:
        self._stopping.set()
        self._thread.join()

    def _write(self, data: bytes) -> None:
        while data:
            data = data[self._file.write(data) :]

    def _write_frame(self) -> None:
        update = self._history.update_since(self._cursor)
        self._cursor = update.cursor
        self._parts |= update.parts
        # Each member starts with every part, so that it can be read without those before it.
        starts_member = self._frame_count % _FRAMES_PER_MEMBER == 0
        if starts_member and self._frame_count:
            self._write(self._encoder.end_member())
        self._write(self._encoder.frame(update, self._parts if starts_member else update.parts))
        self._frame_count += 1

    def _loop(self) -> None:
        try:
            with self._file:
                self._write_frame()
                while not self._stopping.wait(_FRAME_SECONDS):
                    self._write_frame()
                self._write_frame()
                self._write(self._encoder.end(self._history.clock()))
        except OSError as error:
            self.error = f"Recording to {self.path.name} stopped: {error.strerror}."
            self._history.put("recorder_notice", Notice(level="warning", text=self.error))
