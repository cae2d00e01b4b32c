"""Runs each test in a process of its own, because CUDA starts only once: on a GPU if there is one, else on cudasim."""

import functools
import os
import re
import subprocess
import sys
import time

import pytest

from tests import support
from tests.clock import skipping
from tests.cuda.forkserver import IN_CHILD, ForkServer
from tests.support import on_simulator

_servers = {}


@functools.cache
def real_gpu_count():
    if os.environ.get("GPUDASH_TEST_ON") == "simulator" or "libcudasim" in os.environ.get("LD_PRELOAD", ""):
        return 0
    count = "import torch; print(torch.cuda.device_count())"
    return int(subprocess.run([sys.executable, "-c", count], capture_output=True, check=True).stdout)


def _needs_simulator(test):
    gpus = test.get_closest_marker("gpus")
    return bool(test.get_closest_marker("simulator")) or real_gpu_count() < (gpus.args[0] if gpus else 1)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if IN_CHILD in os.environ:
        return None
    markers = (*pyfuncitem.iter_markers("environment"), *pyfuncitem.iter_markers("simulator"))
    variables = {name: str(value) for marker in markers for name, value in marker.kwargs.items()}
    is_simulated = _needs_simulator(pyfuncitem)
    # Torch reads some variables as it is imported.
    imports_torch = not pyfuncitem.get_closest_marker("before_torch") and not any("TORCH" in each for each in variables)
    pyfuncitem.user_properties.append(("ran on", "cudasim" if is_simulated else "a GPU"))
    if (kind := (is_simulated, imports_torch)) not in _servers:
        environment = on_simulator() if is_simulated else dict(os.environ)
        _servers[kind] = ForkServer(pyfuncitem.config.rootpath, environment, imports_torch=imports_torch)
    _servers[kind].run(re.sub(r"@cuda-\d$", "", pyfuncitem.nodeid), variables)  # xdist appends its group
    return True


def pytest_unconfigure():
    while _servers:
        _servers.popitem()[1].close()


@pytest.fixture(autouse=True)
def _skipping_clock(monkeypatch):
    """While `eventually` waits, the sampler's time passes many times faster."""
    if IN_CHILD in os.environ:
        skipping.install(monkeypatch)
        monkeypatch.setattr(support, "pause", lambda _: (skipping.advance(0.2), time.sleep(0.01)))


@pytest.fixture
def _stopped_clock(_skipping_clock):
    """The clock moves only when a test advances it."""
    skipping.stop()


@pytest.fixture
def unhurried_search(monkeypatch):
    """A search gives up after a few seconds. How busy the machine is must not decide a test."""
    monkeypatch.setattr("gpudash.holdings.scan._LONGEST_SECONDS", 200)
