"""Names for the lanes of the Streams tab."""

from typing import Any

from typing_extensions import Self

from gpudash.backend import devices, streams, torch_access
from gpudash.backend.capture_gate import gate
from gpudash.backend.runtime.places import is_whole_number
from gpudash.backend.runtime.queues import checked_handle
from gpudash.model.errors import InvalidArgumentError, UnavailableError, briefly
from gpudash.model.units import printable

_LONGEST_NAME = 40


class StreamName:
    """As a `with` block, it is your promise that the stream lives until the block ends. The name lasts that long."""

    def __init__(self, index: int, handle: int, name: str | None) -> None:
        self._place, self._name = (index, handle), name
        self._outer = streams.labels.get(self._place)
        _label(self._place, name)

    def __enter__(self) -> Self:
        _label(self._place, self._name)
        with gate:
            streams.vouched.append(self._place)
        return self

    def __exit__(self, *_: object) -> None:
        with gate:  # waits for a query in progress, so that the next line may destroy the stream
            streams.vouched.remove(self._place)
        _label(self._place, self._outer if streams.may_query(*self._place) else None)

    def __repr__(self) -> str:
        index, handle = self._place
        hint = "" if streams.may_query(index, handle) else ". It is external, so it is sampled only inside `with` this"
        return f"<stream {handle:#x} of cuda:{index} is named {self._name!r}{hint}>"


def _label(place: tuple[int, int], name: str | None) -> None:
    if name is None:
        streams.labels.pop(place, None)
    else:
        streams.labels[place] = name


def _place_of(stream: Any, device: object) -> tuple[int, int]:
    torch = torch_access.loaded()
    if torch and isinstance(stream, torch.Stream) and stream.device.type == "cuda":
        if device is not None and devices.resolve_for_cuda(device).index != stream.device_index:
            raise InvalidArgumentError(f"That stream is on {stream.device}, not on device={briefly(device)}.")
        ids = {name: getattr(stream, name) for name in ("stream_id", "device_index", "device_type")}
        return stream.device_index, torch.cuda.Stream(**ids).cuda_stream
    handle = stream.__cuda_stream__()[1] if hasattr(stream, "__cuda_stream__") else stream
    if not is_whole_number(handle):
        raise InvalidArgumentError(f"name_stream takes a CUDA stream or its handle, not {briefly(stream)}.")
    found = devices.resolve_for_cuda(device)
    if found.index is None:
        raise UnavailableError(f"This GPU has no streams here: it is {found.missing['index']}.")
    return found.index, checked_handle(handle)


def name_stream(stream: object, name: str | None, *, device: object = None) -> StreamName:
    """Gives a stream a name, and a lane even while it is idle. `None` takes the name away. It makes no CUDA call.

    `stream` is torch's, or with `device`, a handle or anything with `__cuda_stream__`. Querying a destroyed stream
    can crash, so one from outside torch is sampled only inside `with name_stream(...)`.
    """
    if name is not None and not (isinstance(name, str) and name.strip() and len(name) <= _LONGEST_NAME):
        raise InvalidArgumentError(f"A stream's name is text of 1 to {_LONGEST_NAME} characters, not {briefly(name)}.")
    return StreamName(*_place_of(stream, device), name and printable(name))
