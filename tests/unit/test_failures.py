import os
import subprocess
import sys

import pytest

from tests.support import ROOT

FAIL = """
from gpudash.model import failures
for _ in range(25):
    with failures.swallowed("dividing"):
        1 / 0
print(failures.counts["dividing"])
"""


def run(code, debug):
    environment = os.environ | {"GPUDASH_DEBUG": debug}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=True)
    return done.stdout, done.stderr


@pytest.mark.parametrize("debug", ["", "0"])
def test_a_swallowed_failure_is_counted_and_silent(debug):
    assert run(FAIL, debug) == ("25\n", "")


def test_debugging_shows_the_first_and_the_tenth_with_their_tracebacks():
    _, shown = run(FAIL, "1")
    assert (shown.count("ZeroDivisionError"), "dividing failed 10 times" in shown) == (2, True)


@pytest.mark.parametrize("debug", ["1", "true", "/no/such/folder/log"])
@pytest.mark.parametrize("setup", ["logging.config.dictConfig({'version': 1})", "logging.basicConfig(level='INFO')"])
def test_debugging_shows_each_kind_once_whatever_the_program_does_to_logging(debug, setup):
    code = f"import logging.config\nfrom gpudash.model import failures\n{setup}\n"
    _, shown = run(code + "failures.note('x', KeyError()), failures.note('x', IndexError())", debug)
    assert (shown.count("KeyError"), shown.count("IndexError")) == (1, 1)
    assert ("cannot write" in shown) == ("/" in debug)


def test_it_reaches_the_gpudash_logger():
    listen = "import logging\nlogging.basicConfig()\nlogging.getLogger('gpudash').setLevel('DEBUG')"
    assert "dividing failed." in run(listen + FAIL, "")[1]


def test_a_fork_hook_that_fails_stops_no_other():
    code = """
import os
from gpudash.model import forks
forks.in_child(lambda: 1 / 0)
forks.in_child(lambda: print("reset", flush=True))
os.wait() if os.fork() else os._exit(0)
"""
    printed, shown = run(code, "1")
    assert (printed, "handling a fork failed" in shown) == ("reset\n", True)


def test_one_in_a_child_process_fails_the_test_that_started_it(tmp_path):
    test = f"import subprocess, sys\ndef test_it():\n    subprocess.run([sys.executable, '-c', {FAIL!r}], check=True)"
    (tmp_path / "test_it.py").write_text(test)
    command = [sys.executable, "-m", "pytest", "-p", "tests.conftest", "-p", "no:cacheprovider", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert (done.returncode, "dividing failed." in done.stdout) == (1, True)
