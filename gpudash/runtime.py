"""Devices, pointers, streams, events and status codes, with the checks that torch leaves out. See docs/runtime.md."""

from gpudash.backend.runtime.devices_and_pointers import parse_device, pointer, same_device
from gpudash.backend.runtime.library_codes import cudnn_data_type, status_name
from gpudash.backend.runtime.streams_and_events import (
    capture_status,
    current_stream,
    default_stream,
    elapsed_seconds,
    external_stream,
    pool_stream,
    query_stream,
    record_event,
    set_stream,
    synchronize_stream,
    wait_event,
)
from gpudash.model.runtime import CudnnType, Pointer

__all__ = [
    "CudnnType",
    "Pointer",
    "capture_status",
    "cudnn_data_type",
    "current_stream",
    "default_stream",
    "elapsed_seconds",
    "external_stream",
    "parse_device",
    "pointer",
    "pool_stream",
    "query_stream",
    "record_event",
    "same_device",
    "set_stream",
    "status_name",
    "synchronize_stream",
    "wait_event",
]
