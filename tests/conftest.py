import collections
import os
import re
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from gpudash.model import failures
from tests.cuda.forkserver import IN_CHILD
from tests.support import ROOT, is_older

# In each of the hundreds of processes that the tests start, idle BLAS threads would spin.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["COLUMNS"] = "120"  # or tables would be laid out for the developer's terminal
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT / "tests/startup")]))


def _share_out(tests):
    """Only two workers start browsers and servers, and only two start fork servers. More would only repeat that."""
    for folder in ("browser", "cuda"):
        for number, test in enumerate(each for each in tests if each.path.parent.name == folder):
            test.add_marker(pytest.mark.xdist_group(f"{folder}-{number % 2}"))


@pytest.hookimpl(tryfirst=True)  # before xdist reads the groups
def pytest_collection_modifyitems(config, items):
    """A test of what an older package lacks is deselected, since in CI a skip means that something is missing."""

    def applies(test):
        since, before = (
            [each for mark in test.iter_markers(name) for each in mark.kwargs.items()] for name in ("since", "before")
        )
        return not any(is_older(*each) for each in since) and all(is_older(*each) for each in before)

    config.hook.pytest_deselected(items=[test for test in items if not applies(test)])
    items[:] = filter(applies, items)
    if hasattr(config, "workerinput"):
        _share_out(items)


def pytest_terminal_summary(terminalreporter):
    reports = [report for outcome in ("passed", "failed") for report in terminalreporter.stats.get(outcome, [])]
    places = collections.Counter(dict(report.user_properties).get("ran on") for report in reports)
    for place, count in places.items():
        if place:
            terminalreporter.write_line(f"{count} CUDA tests ran on {place}")


settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def sockets_folder(monkeypatch):
    """Keeps tests away from the developer's own jobs. Not under tmp_path, which is too long for a socket's name."""
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setenv("GPUDASH_RUNTIME_DIR", folder)
        yield Path(folder)


@pytest.fixture(scope="session", autouse=True)
def failure_log():
    """Where this worker, and every process that it starts, logs what gpudash swallows."""
    with tempfile.NamedTemporaryFile("r") as log, pytest.MonkeyPatch.context() as patch:
        if IN_CHILD not in os.environ:  # a forked test writes to its worker's
            patch.setenv("GPUDASH_DEBUG", log.name)
        yield log


@pytest.fixture(autouse=True)
def _no_swallowed_failure(request, failure_log):
    """A failure that gpudash swallows, in any process, fails the test."""
    failures.forget()  # or a repeat of an earlier test's would not be logged
    yield
    expected = [words for marker in request.node.iter_markers("swallows") for words in marker.args]
    logged = re.split(r"(?m)^(?=gpudash, pid )", failure_log.read())
    if unexpected := [each for each in logged if each and not any(re.search(words, each) for words in expected)]:
        pytest.fail("".join(unexpected), pytrace=False)
