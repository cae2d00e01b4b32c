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

MONITOR = "NVML"
DEVICE_FILES = "/dev/nvidia"
MASK_VARIABLE, ORDER_VARIABLE = "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"

__all__ = [
    "DEVICE_FILES",
    "MASK_VARIABLE",
    "MONITOR",
    "ORDER_VARIABLE",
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
