"""Helpers for every suite."""

import contextlib
import importlib.metadata
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest
from packaging.version import Version

from gpudash.commands.client import Client
from tests import cudasim

ROOT = Path(__file__).parent.parent
MIB, GIB = 1 << 20, 1 << 30


def is_older(package, version):
    """Also true of a package that is not installed."""
    found = next(iter(importlib.metadata.distributions(name=package)), None)
    return found is None or Version(found.version).release < Version(version).release


def cannot_run(reason):
    """A skip on a developer's machine. In CI it is a failure, so that no suite goes quietly unrun."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def on_simulator(**variables):
    """The whole environment for a child process."""
    try:
        simulator = cudasim.environment()
    except cudasim.UnavailableError as error:
        cannot_run(str(error))
    inherited = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
    return inherited | simulator | {name: str(value) for name, value in variables.items()}


def pause(waited_seconds):
    """Longer as the wait goes on, since some probes take CPU from what they wait for."""
    time.sleep(min(0.02 + waited_seconds / 10, 0.3))


def eventually(probe, seconds=20):
    """The first true answer. The limit only ends a test that would hang."""
    started = time.monotonic()
    while not (answer := probe()):
        waited = time.monotonic() - started
        assert waited < seconds, f"still {answer!r} after {seconds} s"
        pause(waited)
    return answer


def last_sampled(curve):
    """A busy machine can stall the sampler, and a curve that is sampled once a second then ends in a gap."""
    return next((value for value in reversed(curve.maximum) if value is not None), None)


def installed(*requirements):
    """A folder for PYTHONPATH with just those packages. It is kept between runs."""
    folder = Path(sys.prefix, "other-versions", re.sub(r"[^\w.]+", "-", " ".join(requirements)))
    if not folder.exists():
        folder.parent.mkdir(exist_ok=True)
        draft = tempfile.mkdtemp(dir=folder.parent)
        install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", draft]
        subprocess.run([*install, *requirements], check=True)
        with contextlib.suppress(OSError):  # another worker was first
            Path(draft).rename(folder)
    return str(folder)


def connections(pid):
    """`Process.net_connections` needs psutil 6."""
    return [each for each in psutil.net_connections() if each.pid == pid]


def send(source, message):
    """Sends a command as a page does, and gives the answer as a page gets it."""
    return Client(source).answer(message)
