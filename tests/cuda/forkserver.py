"""Runs each test in a fork of one pytest, which has collected them all and imported torch but not started CUDA.

`ForkServer` starts that pytest, with this module as its plugin. A request is a line of JSON, and its answer is the
fork's exit status.
"""

import atexit
import importlib
import json
import os
import subprocess
import sys
import tempfile

import psutil
import pytest
from _pytest.runner import runtestprotocol

IN_CHILD = "GPUDASH_TEST_CHILD"
_PASSED, _FAILED, _SKIPPED = 80, 81, 82  # not 0, which a test that exits halfway could give


class ForkServer:
    def __init__(self, root, environment, *, imports_torch):
        command = [sys.executable, "-m", "pytest", "tests/cuda", "-qq", "-s", "--tb=short", "-p", "no:cacheprovider"]
        command += ["-p", "pytest_timeout", "-p", __name__]
        answers, theirs = os.pipe()
        variables = {IN_CHILD: json.dumps([theirs, imports_torch]), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        self._process = subprocess.Popen(
            command, cwd=root, env=environment | variables, stdin=subprocess.PIPE, pass_fds=[theirs], text=True
        )
        os.close(theirs)
        self._answers = os.fdopen(answers)

    def run(self, test, variables):
        with tempfile.NamedTemporaryFile("r", errors="replace") as log:
            print(json.dumps([test, variables, log.name]), file=self._process.stdin, flush=True)
            status, output = self._wait_for_status(), log.read()
        if status == _SKIPPED:
            pytest.skip(output.splitlines()[-1])
        if status != _PASSED:
            pytest.fail(output if status == _FAILED else f"exit status {status}\n{output}", pytrace=False)

    def _wait_for_status(self):
        try:
            return int(self._answers.readline())
        except pytest.fail.Exception:  # it has timed out, and the tests after it must not wait for it too
            for child in psutil.Process(self._process.pid).children(recursive=True):
                child.kill()
            self._answers.readline()
            raise

    def close(self):
        self._process.stdin.close()
        self._answers.close()
        self._process.wait()


def _run_here(test, variables, log):
    os.environ.update(variables)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for descriptor in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), descriptor)
    reports = runtestprotocol(test, log=False)
    atexit._run_exitfuncs()
    for report in reports:
        if report.failed:
            print(report.longreprtext, flush=True)
            return _FAILED
        if report.skipped:
            print(report.longrepr[2], flush=True)
            return _SKIPPED
    return _PASSED


@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop(session):
    answers, imports_torch = json.loads(os.environ[IN_CHILD])
    if imports_torch:
        importlib.import_module("torch._dynamo")  # the first optimizer imports it, which takes as long as torch does
    tests = {test.nodeid: test for test in session.items}
    for line in sys.stdin:
        name, variables, log = json.loads(line)
        if not (child := os.fork()):
            os.close(answers)
            os._exit(_run_here(tests[name], variables, log))
        os.write(answers, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    os._exit(0)
