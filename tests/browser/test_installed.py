"""gpudash as a user gets it: outside the checkout, from a wheel or a git URL."""

import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.browser.servers import TOKEN, start_serve
from tests.support import ROOT, on_simulator


def run(*command, cwd):
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


def commit_working_tree(repository):
    for name in run("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (repository / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, repository / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "All"]):
        run(*git, *arguments, cwd=repository)


def make_environment(folder):
    """It borrows our dependencies, which are gigabytes, but neither our gpudash nor its template."""
    run(sys.executable, "-m", "venv", "--without-pip", folder, cwd=folder.parent)
    [packages] = folder.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    shared = Path(sys.prefix, "share/jupyter")
    shutil.copytree(shared, folder / "share/jupyter", ignore=shutil.ignore_patterns("gpudash"))


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_show_and_serve_work(origin, tab, tmp_path):
    repository, environment = tmp_path / "repository", tmp_path / "environment"
    commit_working_tree(repository)
    make_environment(environment)
    requirement = f"git+{repository.as_uri()}"
    if origin == "wheel":  # through an sdist, as a release would be
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path / "dist", cwd=repository)
        [requirement] = tmp_path.glob("dist/*.whl")
    python = environment / "bin/python"
    run(python, "-m", "pip", "install", "-qI", "--no-deps", "--no-build-isolation", requirement, cwd=tmp_path)
    shutil.rmtree(repository)

    assert str(environment) in run(python, "-c", "import gpudash; gpudash.show(); print(gpudash)", cwd=tmp_path)
    with start_serve(tmp_path, on_simulator(CUDASIM_DEVICES=0), program=[environment / "bin/gpudash"]) as server:
        tab.page.goto(f"{server.url}/?token={TOKEN}")
        expect(tab.page.locator(".gd-state")).to_have_text("replay")
        tab.trace("overview", "Utilization", "trace.x.length > 10")
        tab.page.close()
