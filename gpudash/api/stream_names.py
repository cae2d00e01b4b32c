"""Names for the lanes of the Streams tab."""

from typing_extensions import Self

from gpudash.backend.runtime.streams_and_events import device_and_handle
from gpudash.backend.torch import streams
from gpudash.backend.torch.capture_gate import gate
from gpudash.model.errors import InvalidArgumentError, briefly
from gpudash.model.units import printable

_LONGEST_NAME = 40


class StreamName:
    """A name that was given to a stream.

    As a `with` block, it is your promise that the stream lives until the block ends. The name lasts that long.
    """

    def __init__(self, index: int, handle: int, name: str | None) -> None:
        self._stream, self._name = (index, handle), name
        self._outer = streams.labels.get(self._stream)
        _label(self._stream, name)

    def __enter__(self) -> Self:
        _label(self._stream, self._name)
        with gate:
            streams.kept_alive.append(self._stream)
        return self

    def __exit__(self, *_: object) -> None:
        with gate:  # waits for a query in progress, so that the next line may destroy the stream
            streams.kept_alive.remove(self._stream)
        _label(self._stream, self._outer if streams.may_query(*self._stream) else None)

    def __repr__(self) -> str:
        index, handle = self._stream
        hint = "" if streams.may_query(index, handle) else ". It is external, so it is sampled only inside `with` this"
        return f"<stream {handle:#x} of cuda:{index} is named {self._name!r}{hint}>"


def _label(stream: tuple[int, int], name: str | None) -> None:
    if name is None:
        streams.labels.pop(stream, None)
    else:
        streams.labels[stream] = name


def name_stream(stream: object, name: str | None, *, device: object = None) -> StreamName:
    """Gives a stream a name, and a lane even while it is idle. It makes no CUDA call.

    Querying a destroyed stream can crash, so one from outside torch is sampled only inside `with name_stream(...)`.

    Args:
        stream: One of torch's streams, a handle, or anything with `__cuda_stream__`.
        name: Up to 40 characters. `None` takes the name away.
        device: The stream's GPU, if the stream is not torch's. By default, the current one.

    Returns:
        A context manager, which need not be entered.

    Raises:
        InvalidArgumentError: The stream or the name is not one.
        UnknownDeviceError: There is no such GPU.
    """
    if name is not None and not (isinstance(name, str) and name.strip() and len(name) <= _LONGEST_NAME):
        raise InvalidArgumentError(f"A stream's name is text of 1 to {_LONGEST_NAME} characters, not {briefly(name)}.")
    return StreamName(*device_and_handle(stream, device), name and printable(name))
