"""What `gpudash run` must leave as it would be under plain Python. Most of these scripts need no torch."""

import ast
import os
import sys
import venv

import pytest

import gpudash
from gpudash.files.inputs import InputFile
from gpudash.recording import recording_file
from tests.browser.servers import free_port
from tests.jobs.running import RUN, finish
from tests.support import ROOT

CLOSES_DESCRIPTORS = """
import os, socket, sys, time
time.sleep(0.3)
os.closerange(3, int(sys.argv[1]))
files = [open(f"mine{number}", "w") for number in range(20)]
pairs = [socket.socketpair() for _ in range(300 * (int(sys.argv[1]) > 256))]
time.sleep(1.6)
for file in files:
    file.write("mine"), file.close()
for one, other in pairs:
    one.send(b"x")
    assert other.recv(9) == b"x"
"""
WAITS_FOR_THREADS = """
import logging, threading, time
threading.Thread(target=time.sleep, args=[1.2]).start()
for thread in threading.enumerate():
    if thread is not threading.current_thread():
        thread.join()
while threading.active_count() > 1:
    time.sleep(0.01)
print("ended")
"""
HAS_ITS_OWN_MODULES = """
import sys
sys.path.insert(0, "lib")
import queue, gzip, psutil, pynvml, json.decoder, importlib.util
print([module.THEIRS for module in (queue, gzip, psutil, pynvml)], json.decoder.__spec__.name)
print(importlib.util.find_spec("selectors").loader.is_package("selectors"))
"""
MOCKS_TIME = """
import threading
from unittest import mock
with mock.patch("time.sleep") as sleep, mock.patch("time.monotonic") as monotonic:
    threading.Event().wait(1.2)
print(sleep.call_count, monotonic.call_count)
"""
STARTS_CUDA_IN_CHILDREN = """
import multiprocessing, os

def work():
    import torch
    torch.empty(1, device="cuda")
    print(f"{os.getpid()}.sock" in os.listdir(os.environ["GPUDASH_RUNTIME_DIR"]), flush=True)

if __name__ == "__main__":
    for method in ("forkserver", "fork"):
        child = multiprocessing.get_context(method).Process(target=work)
        child.start()
        child.join()
"""
EXECUTES_ITSELF = """
import os, sys
if len(sys.argv) < 4:
    os.execv(sys.executable, [sys.executable, *sys.argv, "again"])
"""


def same_either_way(folder, script, *, in_a_child=False):
    (folder / "script.py").write_text(script)
    words = ["-c", "import subprocess, sys; subprocess.run([sys.executable, 'script.py'])"]
    words = words if in_a_child else ["script.py"]
    alone = finish(folder, sys.executable, *words)
    assert finish(folder, *RUN, "--record", "run.gpudash", "--metrics-port", str(free_port()), *words) == alone
    return alone


def test_a_script_that_waits_for_all_its_threads_ends(tmp_path):
    assert same_either_way(tmp_path, WAITS_FOR_THREADS) == (0, "ended\n", "")


def test_a_script_gets_its_own_modules_from_a_path_that_it_adds(tmp_path):
    (tmp_path / "lib").mkdir()
    for name in ("queue", "gzip", "psutil", "pynvml"):
        (tmp_path / f"lib/{name}.py").write_text("THEIRS = 1")
    assert same_either_way(tmp_path, HAS_ITS_OWN_MODULES) == (0, "[1, 1, 1, 1] json.decoder\nFalse\n", "")
    assert recording_file.read(tmp_path / "run.gpudash").flaw is None


def test_a_script_can_reload_a_module_or_load_one_by_hand(tmp_path):
    script = """
import importlib, importlib.util, logging, sys
logging.basicConfig()
print(importlib.reload(logging).root.handlers)
spec = importlib.util.find_spec("selectors")
module = importlib.util.module_from_spec(spec)
spec.loader.exec_module(module)
print(module.EVENT_READ)
spec = importlib.util.find_spec("json")
spec.loader = importlib.util.LazyLoader(spec.loader)
lazy = sys.modules["json"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(lazy)
print(lazy.dumps([1]))
"""
    assert same_either_way(tmp_path, script) == (0, "[]\n1\n[1]\n", "")


@pytest.mark.swallows("running a hook as CUDA starts", "reading the set-up")
def test_a_script_that_mocks_torch_ends_in_silence(tmp_path):
    script = """
import sys, time, gpudash
from unittest.mock import MagicMock
sys.modules["torch"] = sys.modules["torch.cuda"] = MagicMock()
print(gpudash.mark("step")(len)("ab"))
time.sleep(0.5)
"""
    assert same_either_way(tmp_path, script) == (0, "2\n", "")


def test_a_job_runs_with_its_own_psutil_on_pythonpath(tmp_path):
    (tmp_path / "psutil.py").write_text("THEIRS = 1")
    assert finish(tmp_path, *RUN, "-c", "import psutil; print(psutil.THEIRS)", PYTHONPATH=tmp_path) == (0, "1\n", "")


def test_a_script_shares_the_modules_that_gpudash_has_loaded(tmp_path):
    script = "import pathlib, gpudash.recording.recorder as ours; print(ours.Path is pathlib.Path)"
    assert finish(tmp_path, *RUN, "-c", script) == (0, "True\n", "")


@pytest.mark.parametrize("in_a_child", [False, True])
def test_mocks_of_time_are_never_called(tmp_path, in_a_child):
    assert same_either_way(tmp_path, MOCKS_TIME, in_a_child=in_a_child) == (0, "0 0\n", "")


def test_a_child_that_never_uses_cuda_has_no_thread_of_ours_and_imports_nothing(tmp_path):
    script = "import os, sys; print(len(os.listdir('/proc/self/task')), {'threading', 'gpudash'} & {*sys.modules})"
    assert same_either_way(tmp_path, script, in_a_child=True)[1].startswith("1 ")


@pytest.mark.parametrize(("highest", "stopped"), [(256, ["Recording"]), (4096, ["Metrics", "Publishing", "Recording"])])
def test_what_a_script_opens_after_closing_our_descriptors_is_its_own(tmp_path, highest, stopped):
    options = ["--record", "run.gpudash", "--metrics-port", str(free_port())]
    status, _, error = finish(tmp_path, *RUN, *options, "-c", CLOSES_DESCRIPTORS, str(highest))
    assert (status, sorted(line.split()[1] for line in error.splitlines())) == (0, stopped), error
    assert {path.read_text() for path in tmp_path.glob("mine*")} == {"mine"}
    assert recording_file.read(tmp_path / "run.gpudash").flaw


def test_forked_children_that_start_cuda_are_published_and_recorded(tmp_path, sockets_folder):
    (tmp_path / "script.py").write_text(STARTS_CUDA_IN_CHILDREN)
    assert finish(tmp_path, *RUN, "--record", "run.gpudash", "script.py") == (0, "True\nTrue\n", "")
    assert [recording_file.read(path).flaw for path in tmp_path.glob("run.*")] == [None] * 3
    assert list(sockets_folder.iterdir()) == []


def test_each_program_of_a_process_that_calls_exec_is_recorded(tmp_path):
    (tmp_path / "script.py").write_text(EXECUTES_ITSELF)
    for _ in range(2):
        assert finish(tmp_path, *RUN, "--record", "run.gpudash", "--overwrite", "script.py") == (0, "", "")
        assert [recording_file.is_recording(InputFile(path)) for path in tmp_path.glob("run.*")] == [True] * 4


def test_python_is_the_one_that_the_shell_would_run(tmp_path):
    venv.create(tmp_path / "other")
    path = f"{tmp_path / 'other/bin'}:{os.environ['PATH']}"
    status, output, error = finish(tmp_path, *RUN, "python", "-c", "import sys; print(sys.prefix)", PATH=path)
    assert (status, output) == (0, f"{tmp_path / 'other'}\n")
    assert error == "gpudash: this process runs unwatched: No module named 'gpudash'\n"


@pytest.mark.parametrize(("options", "lines"), [(["-I"], 1), (["-X", "utf8", "-uE"], 1), (["-WI::Warning"], 0)])
def test_a_python_that_ignores_the_environment_is_said_to_be_unwatched(tmp_path, options, lines):
    status, output, error = finish(tmp_path, *RUN, *options, "-c", "print('-I')", "-S")
    assert (status, output, error.count("runs unwatched")) == (0, "-I\n", lines)


def test_folders_named_like_programs_and_options_with_an_h_do_not_get_in_the_way(tmp_path):
    for name in ("python", "torchrun"):
        (tmp_path / name).mkdir()
    (tmp_path / "bench.py").write_text("print('ran')")
    path = f"{sys.prefix}/bin:{os.environ['PATH']}"
    for words in (["python", "bench.py"], ["-mbench"], ["-Xfaulthandler", "bench.py"]):
        assert finish(tmp_path, *RUN, *words, PATH=path) == (0, "ran\n", "")
    assert finish(tmp_path, *RUN, "-h")[1].startswith("Usage: gpudash run")


def test_overwrite_replaces_only_a_recording(tmp_path):
    for name in ("train.py", "config.yaml"):
        (tmp_path / name).write_text("print('trained')")
    status, _, error = finish(tmp_path, *RUN, "--overwrite", "--record", "train.py", "config.yaml")
    assert (status, "train.py is not a recording" in error) == (1, True)
    assert (tmp_path / "train.py").read_text() == "print('trained')"
    gpudash.record(tmp_path / "any.name").stop()
    assert finish(tmp_path, *RUN, "--overwrite", "--record", "any.name", "train.py") == (0, "trained\n", "")


def test_the_first_file_that_every_python_runs_is_in_the_oldest_syntax():
    """Python 3.7 could not parse a walrus, nor 2.7 an annotation or an f-string."""
    tree = ast.parse((ROOT / "gpudash/cli/boot/sitecustomize.py").read_text(), feature_version=(3, 4))
    assert not [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.JoinedStr)]


def test_python_warns_of_a_fork_only_if_the_script_has_threads_of_its_own(tmp_path):
    """Python 3.12 and later give the warning. On an older one the script gives it in the same words."""
    script = """
import os, sys, threading, warnings, gpudash.model.threads
gpudash.model.threads._WARNS_OF_FORKS = True
def fork():
    if not os.fork():
        os._exit(0)
    if sys.version_info < (3, 12) and len(os.listdir("/proc/self/task")) > 1:
        warnings.warn(f"This process (pid={os.getpid()}) is multi-threaded, use of fork() may...", DeprecationWarning)
warnings.simplefilter("always")
fork()
print("with a thread", file=sys.stderr)
threading.Thread(target=threading.Event().wait, daemon=True).start()
fork()
"""
    before, after = finish(tmp_path, *RUN, "-c", script)[2].split("with a thread")
    assert (before, after.count("multi-threaded")) == ("", 1)
