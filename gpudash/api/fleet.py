"""Reads the ranks of many machines from Prometheus."""

from gpudash.model.fleet import Fleet
from gpudash.remote.fleet import reading
from gpudash.remote.fleet.prometheus import Prometheus
from gpudash.remote.fleet.sightings import Sightings


def fleet(url: str) -> Fleet:
    """Lists every rank that has reported to a Prometheus server in the last hour. It needs no torch and no GPU.

    Args:
        url: The server's address, with its path prefix if it has one. Credentials come from `GPUDASH_PROMETHEUS_TOKEN`,
            or from `GPUDASH_PROMETHEUS_USER` and `GPUDASH_PROMETHEUS_PASSWORD`.

    Returns:
        Each rank with its run, its host, the figures that `jobs()` gives, and how it stands out. The list's
        `other_gpus` are those that dcgm-exporter reports and no rank uses.

    Raises:
        InvalidArgumentError: That is no address, or it has a password in it.
        UnavailableError: The server is down, is too slow, refuses the credentials or is not a Prometheus.
    """
    return reading.read(Prometheus(url), Sightings()).fleet
