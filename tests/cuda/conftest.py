"""Runs each test in a process of its own, because CUDA starts only once: on a GPU if there is one, else on cudasim."""

import functools
import os
import subprocess
import sys

import pytest

from tests.support import on_simulator

_IN_CHILD = "GPUDASH_TEST_CHILD"
_ALL_PASSED = "1 passed"


@functools.cache
def real_gpu_count():
    if os.environ.get("GPUDASH_TEST_ON") == "simulator":
        return 0
    count = "import torch; print(torch.cuda.device_count())"
    return int(subprocess.run([sys.executable, "-c", count], capture_output=True, check=True).stdout)


def _environment(test):
    variables = {_IN_CHILD: "1"}
    for marker in (*test.iter_markers("environment"), *test.iter_markers("simulator")):
        variables |= {name: str(value) for name, value in marker.kwargs.items()}
    gpus = test.get_closest_marker("gpus")
    if test.get_closest_marker("simulator") or real_gpu_count() < (gpus.args[0] if gpus else 1):
        test.user_properties.append(("ran on", "cudasim"))
        return on_simulator(**variables)
    test.user_properties.append(("ran on", "a GPU"))
    return os.environ | variables


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if os.environ.get(_IN_CHILD):
        return None
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", pyfuncitem.nodeid]
    environment = _environment(pyfuncitem) | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    child = subprocess.run(
        [*command, "-p", "pytest_timeout"],
        env=environment,
        cwd=pyfuncitem.config.rootpath,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    if child.returncode or _ALL_PASSED not in child.stdout:
        pytest.fail(f"exit status {child.returncode}\n{child.stdout}{child.stderr}", pytrace=False)
    return True
