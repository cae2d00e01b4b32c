"""Streams and events, as torch's own objects. Each call makes a context on the GPU that it names, and on no other."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal

from gpudash.backend import devices
from gpudash.backend.drivers.interface import DriverError
from gpudash.backend.drivers.selected import driver
from gpudash.backend.runtime.devices_and_pointers import is_whole_number
from gpudash.backend.torch import torch_access
from gpudash.model.errors import GpudashError, InvalidArgumentError, UnavailableError, briefly

if TYPE_CHECKING:
    from torch.cuda import Event, Stream

CaptureStatus = Literal["none", "active", "invalidated"]
_CAPTURE_STATUSES: tuple[CaptureStatus, ...] = ("none", "active", "invalidated")
_LOWEST_ADDRESS = 4096


@contextlib.contextmanager
def _on(device: object) -> Iterator[Any]:
    """Gives `torch.cuda`, with that GPU current."""
    torch_access.start_cuda()
    found = devices.resolve_for_cuda(device)
    if found.index is None:
        raise UnavailableError(f"This GPU has no streams here: it is {found.missing['index']}.")
    try:
        with torch_access.on_device(found.index):
            yield torch_access.load().cuda
    except GpudashError:
        raise
    except (RuntimeError, OSError, DriverError) as error:  # ROCm has no libcuda to load
        raise UnavailableError(str(error).partition("\n")[0]) from error


def _given(stream: object) -> "Stream":
    """Checks a `stream` argument, in which `None` means the current stream."""
    if stream is None:
        return current_stream()
    torch = torch_access.load()
    if not (isinstance(stream, torch.Stream) and stream.device.type == "cuda"):
        raise InvalidArgumentError(f"{briefly(stream)} is not a CUDA stream. For a raw handle, use external_stream().")
    ids = {name: getattr(stream, name) for name in ("stream_id", "device_index", "device_type")}
    return torch.cuda.Stream(**ids)  # type: ignore[no-any-return]


def _event(event: object) -> "Event":
    if not isinstance(event, torch_access.load().cuda.Event):
        raise InvalidArgumentError(f"{briefly(event)} is not a torch.cuda.Event.")
    if event.device is None:
        raise InvalidArgumentError("This event has not been recorded.")
    return event  # type: ignore[no-any-return]


def current_stream(device: object = None) -> "Stream":
    """Gives the calling thread's current stream on a GPU.

    Args:
        device: An index, "cuda:0", a `torch.device`, a UUID or one of `devices()`. By default, the current GPU.

    Returns:
        A `torch.cuda.Stream`.

    Raises:
        UnknownDeviceError: There is no such GPU.
        UnavailableError: CUDA cannot start.
    """
    with _on(device) as cuda:
        return cuda.current_stream()  # type: ignore[no-any-return]


def default_stream(device: object = None) -> "Stream":
    """Gives a GPU's default stream.

    Args:
        device: An index, "cuda:0", a `torch.device`, a UUID or one of `devices()`. By default, the current GPU.

    Returns:
        A `torch.cuda.Stream`.

    Raises:
        UnknownDeviceError: There is no such GPU.
        UnavailableError: CUDA cannot start.
    """
    with _on(device) as cuda:
        return cuda.default_stream()  # type: ignore[no-any-return]


def pool_stream(device: object = None, *, priority: int = 0) -> "Stream":
    """Gives the next of the 32 streams that torch keeps for a priority.

    Args:
        device: An index, "cuda:0", a `torch.device`, a UUID or one of `devices()`. By default, the current GPU.
        priority: 0 or less. Lower is more urgent.

    Returns:
        A `torch.cuda.Stream`.

    Raises:
        InvalidArgumentError: The GPU has no such priority. Torch would clamp it.
        UnknownDeviceError: There is no such GPU.
        UnavailableError: CUDA cannot start.
    """
    with _on(device) as cuda:
        least, greatest = cuda.Stream.priority_range()
        if not (is_whole_number(priority) and greatest <= priority <= least):
            raise InvalidArgumentError(
                f"priority takes {least} down to {greatest}, the most urgent, not {briefly(priority)}."
            )
        return cuda.Stream(priority=int(priority))  # type: ignore[no-any-return]


def checked_handle(handle: int) -> int:
    if not (is_whole_number(handle) and (handle == 0 or (_LOWEST_ADDRESS <= handle < 2**63 and handle % 2 == 0))):
        raise InvalidArgumentError(f"{briefly(handle)} is not the address of a stream.")
    return int(handle)


def device_and_handle(stream: Any, device: object) -> tuple[int, int]:
    """Takes torch's stream, or with `device` a handle or anything with `__cuda_stream__`. It makes no CUDA call."""
    torch = torch_access.loaded()
    if torch and isinstance(stream, torch.Stream) and stream.device.type == "cuda":
        if device is not None and devices.resolve_for_cuda(device).index != stream.device_index:
            raise InvalidArgumentError(f"That stream is on {stream.device}, not on device={briefly(device)}.")
        return stream.device_index, _given(stream).cuda_stream
    handle = stream.__cuda_stream__()[1] if hasattr(stream, "__cuda_stream__") else stream
    if not is_whole_number(handle):
        raise InvalidArgumentError(f"name_stream takes a CUDA stream or its handle, not {briefly(stream)}.")
    found = devices.resolve_for_cuda(device)
    if found.index is None:
        raise UnavailableError(f"This GPU has no streams here: it is {found.missing['index']}.")
    return found.index, checked_handle(handle)


def external_stream(handle: int, device: object = None) -> "Stream":
    """Wraps another library's stream, which must outlive every use.

    Args:
        handle: Its `cudaStream_t`. 0 is the default stream.
        device: An index, "cuda:0", a `torch.device`, a UUID or one of `devices()`. By default, the current GPU.

    Returns:
        A `torch.cuda.Stream`.

    Raises:
        InvalidArgumentError: `handle` cannot be the address of a stream.
        UnknownDeviceError: There is no such GPU.
        UnavailableError: CUDA cannot start.
    """
    handle = checked_handle(handle)
    with _on(device) as cuda:
        if not handle:  # torch 2.11 can take 0 for a stream of its pool
            return cuda.default_stream()  # type: ignore[no-any-return]
        return cuda.ExternalStream(handle, cuda.current_device())  # type: ignore[no-any-return]


def set_stream(stream: "Stream") -> "Stream":
    """Makes a stream current for its GPU on this thread. Unlike torch, it does not change the current device.

    Args:
        stream: One of torch's CUDA streams.

    Returns:
        The stream that was current there.

    Raises:
        InvalidArgumentError: `stream` is not a CUDA stream.
    """
    chosen = _given(stream)
    with _on(chosen.device) as cuda:
        before = cuda.current_stream()
        cuda.set_stream(chosen)
        return before  # type: ignore[no-any-return]


def capture_status(stream: "Stream | None" = None) -> CaptureStatus:
    """Says whether a CUDA graph is being captured on a stream. Asking about the current stream starts nothing.

    Args:
        stream: One of torch's CUDA streams. By default, the current one.

    Returns:
        "none", "active" or "invalidated".

    Raises:
        InvalidArgumentError: `stream` is not a CUDA stream.
    """
    if stream is None and not (
        torch_access.cuda_started() and torch_access.has_context(torch_access.load().cuda.current_device())
    ):
        return "none"
    chosen = _given(stream)
    with _on(chosen.device) as cuda:
        cuda.set_device(chosen.device)  # a thread that has made no CUDA call has no current context
        return _CAPTURE_STATUSES[driver.capture_status(chosen.cuda_stream)]


@contextlib.contextmanager
def _sparing_captures(stream: "Stream | None", verb: str) -> Iterator["Stream"]:
    chosen = _given(stream)
    if capture_status(chosen) != "none":
        raise UnavailableError(f"A CUDA graph is being captured on this stream, and to {verb} it would ruin that.")
    with _on(chosen.device), driver.relaxed_capture_mode():
        yield chosen


def query_stream(stream: "Stream | None" = None) -> bool:
    """Asks whether a stream has finished, without waiting. It never ruins a graph capture.

    Args:
        stream: One of torch's CUDA streams. By default, the current one.

    Returns:
        Whether all its work is done.

    Raises:
        InvalidArgumentError: `stream` is not a CUDA stream.
        UnavailableError: A CUDA graph is being captured on this stream.
    """
    with _sparing_captures(stream, "query") as chosen:
        return bool(chosen.query())


def synchronize_stream(stream: "Stream | None" = None) -> None:
    """Waits for a stream's work. It never ruins a graph capture.

    Args:
        stream: One of torch's CUDA streams. By default, the current one.

    Raises:
        InvalidArgumentError: `stream` is not a CUDA stream.
        UnavailableError: A CUDA graph is being captured on this stream.
    """
    with _sparing_captures(stream, "wait for") as chosen:
        chosen.synchronize()


def record_event(stream: "Stream | None" = None) -> "Event":
    """Records a new event, with timing, that completes once the work now on a stream has.

    Args:
        stream: One of torch's CUDA streams. By default, the current one.

    Returns:
        A `torch.cuda.Event`.

    Raises:
        InvalidArgumentError: `stream` is not a CUDA stream.
    """
    chosen = _given(stream)
    with _on(chosen.device) as cuda:
        return chosen.record_event(cuda.Event(enable_timing=True))  # type: ignore[no-any-return]


def wait_event(event: "Event", stream: "Stream | None" = None) -> None:
    """Makes later work on a stream wait for an event.

    Args:
        event: A `torch.cuda.Event`.
        stream: One of torch's CUDA streams. By default, the current one.

    Raises:
        InvalidArgumentError: The event was never recorded, which torch would ignore.
    """
    recorded, chosen = _event(event), _given(stream)
    with _on(chosen.device):
        chosen.wait_event(recorded)


def elapsed_seconds(start: "Event", end: "Event") -> float:
    """Measures the GPU's time between two events. It waits for both.

    Args:
        start: The earlier event.
        end: The later event.

    Returns:
        The time in seconds.

    Raises:
        InvalidArgumentError: An event was never recorded or has no timing, or the two are on different GPUs.
    """
    first, last = _event(start), _event(end)
    if first.device != last.device:
        raise InvalidArgumentError(f"Events on {first.device} and {last.device} have no clock in common.")
    with _on(first.device), driver.relaxed_capture_mode():
        first.synchronize()
        last.synchronize()
        try:
            return float(first.elapsed_time(last)) / 1000
        except (ValueError, RuntimeError):  # older torch passes on CUDA's own error
            raise InvalidArgumentError("Both events need enable_timing=True, which record_event() sets.") from None
