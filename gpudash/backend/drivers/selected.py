"""The driver that gpudash uses. NVIDIA's is the only one so far."""

from gpudash.backend.drivers import nvidia
from gpudash.backend.drivers.interface import Driver

driver: Driver = nvidia
