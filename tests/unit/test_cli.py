import gzip
import json
import os
import socket
import subprocess
import sys

import pytest

from gpudash.demo.source import RECORDING
from tests.support import MIB, on_simulator


def run(*arguments, **variables):
    command = [sys.executable, "-m", "gpudash", *map(str, arguments)]
    return subprocess.run(command, env=on_simulator(**variables), capture_output=True, text=True, check=False)


def test_status_as_json():
    report = json.loads(run("status", "--json", CUDA_VISIBLE_DEVICES=1, CUDASIM_OTHERS_MIB=700).stdout)
    assert [(gpu["index"], gpu["nvml_index"]) for gpu in report["devices"]] == [(0, 1), (None, 0)]
    assert report["devices"][0]["telemetry"]["used_bytes"] == 700 * MIB
    assert report["versions"]["torch"].startswith("2.")


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({}, "0.0 MiB / 8.00 GiB"),
        ({"CUDASIM_NVML": "mismatch"}, "a reboot usually mends it"),
        ({"CUDASIM_NVML": "unsupported"}, "not supported by this GPU"),
        ({"CUDASIM_DEVICES": 0}, "No GPU: the NVIDIA driver is not loaded"),
        ({"CUDA_VISIBLE_DEVICES": ""}, "hides every GPU"),
    ],
)
def test_status_says_what_is_wrong(variables, words):
    assert words in run("status", **variables).stdout


def test_a_failure_is_one_line_and_a_non_zero_status(tmp_path):
    (tmp_path / "notes.txt").write_text("notes")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for arguments, cause in [
            (["serve", tmp_path / "missing"], "No such file"),
            (["serve", tmp_path / "notes.txt"], "not a gpudash recording"),
            (["serve", "--port", taken.getsockname()[1]], "already in use"),
            (["serve", "--token", ""], "cannot be empty"),
            (["serve", "--base-url", "/a/../b"], "cannot have '..'"),
            (["serve", "--port", "x"], "--port"),
        ]:
            failed = run(*arguments)
            assert (failed.returncode > 0, failed.stdout, failed.stderr.count("\n")) == (True, "", 1)
            assert cause in failed.stderr


def test_a_piped_recording_is_printed_on_a_terminal_in_latin_1():
    content = gzip.decompress(RECORDING.read_bytes()).replace(b'"name":"', '"name":"→'.encode())
    command = [sys.executable, "-m", "gpudash", "inspect", "/dev/stdin"]
    done = subprocess.run(
        command, input=content, env=os.environ | {"PYTHONIOENCODING": "latin-1"}, capture_output=True, check=False
    )
    assert (done.returncode, done.stderr, b"recorded on ?" in done.stdout) == (0, b"", True)
