"""NVIDIA's driver, through NVML and the CUDA driver API. This module provides `interface.Driver`."""

from gpudash.backend.drivers.nvidia.cuda_driver import (
    capture_status,
    has_started,
    has_virtual_memory,
    locate,
    relaxed_capture_mode,
)
from gpudash.backend.drivers.nvidia.gpu_list import inventory, latest_inventory
from gpudash.backend.drivers.nvidia.sensors import SENSORS, processes
from gpudash.backend.drivers.nvidia.stream_queries import stream_probe
from gpudash.backend.drivers.nvidia.visibility import predict_order

__all__ = [
    "SENSORS",
    "capture_status",
    "has_started",
    "has_virtual_memory",
    "inventory",
    "latest_inventory",
    "locate",
    "predict_order",
    "processes",
    "relaxed_capture_mode",
    "stream_probe",
]
