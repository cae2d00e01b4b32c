"""Whatever a user does, in any order, nothing on the page is of a source that is dead or is not the one shown.

Set `ACTIONS_SEED` to try another order.
"""

import contextlib
import os
import random
import re
from dataclasses import dataclass

from playwright.sync_api import expect

import gpudash
from gpudash.widgets.dashboard import PANELS
from tests.browser.servers import KERNEL_IS_IDLE, start_lab
from tests.jobs.running import Running
from tests.support import eventually, on_simulator

# It takes no optimizer step, so a change that waits for one stays pending.
JOB = """
import sys, time, torch
kept = [torch.empty((int(sys.argv[1]) + gpu * 10) << 20, dtype=torch.uint8, device=gpu) for gpu in (0, 1)]
time.sleep(900)
"""
BADGES = {"running": "live", "stopped": "no signal", "killed": "ended"}
# How many times each is taken. Two kills leave one job.
ACTIONS = {"switch_job": 7, "switch_gpu": 2, "switch_tab": 3, "ask_for_a_change": 2, "open_a_question": 2}
ACTIONS |= {"stop": 2, "resume": 1, "kill": 2, "reload": 1, "restart_kernel": 1}


@dataclass
class Job:
    process: object
    mib: int
    state: str = "running"
    has_pending_change: bool = False


class User:
    """Acts on the page, and knows what it must then show."""

    def __init__(self, tab, jobs, noise):
        self.tab, self.page, self.jobs, self.noise = tab, tab.page, jobs, noise
        self.shown, self.gpu, self.has_question = None, 0, False

    def _setting(self, key):
        return self.page.locator(f'[data-setting="{key}"]')

    def _any(self, *states):
        """The job that is shown if it qualifies, since that is where most can go wrong."""
        found = [job for job in self.jobs if job.state in states]
        return self.shown if self.shown in found else self.noise.choice(found or [None])

    def _open(self, job):
        self.tab.open_job(job.process.pid)
        self.shown, self.gpu, self.has_question = job, 0, False

    def switch_job(self):
        self._open(self.noise.choice([job for job in self.jobs if job is not self.shown] or self.jobs))

    def switch_gpu(self):
        self.gpu = 1 - self.gpu
        self.page.get_by_role("button", name=f"cuda:{self.gpu}").click()

    def switch_tab(self):
        self.tab.open_tab(self.noise.choice(PANELS).title())

    def _go_to_the_settings_of_a_running_job(self):
        if job := self._any("running"):
            if job is not self.shown:
                self._open(job)
            self.tab.open_tab("Settings")
        return job

    def ask_for_a_change(self):
        if (job := self._go_to_the_settings_of_a_running_job()) and not job.has_pending_change:
            self._setting("attention.flash").click()
            job.has_pending_change = True

    def open_a_question(self):
        if self._go_to_the_settings_of_a_running_job():
            self._setting("deterministic_algorithms").select_option("error")
            self.has_question = True

    def _signal(self, method, after, *before):
        if job := self._any(*before):
            getattr(job.process, method)()
            job.state, self.has_question = after, self.has_question and job is not self.shown

    def stop(self):
        self._signal("suspend", "stopped", "running")

    def resume(self):
        self._signal("resume", "running", "stopped")

    def kill(self):
        self._signal("kill", "killed", "running", "stopped")

    def reload(self):
        self.tab.save()
        self.page.reload()
        self.tab.wait_for_restored_dashboard()
        self.gpu, self.has_question = 0, False

    def restart_kernel(self):
        self.tab.open_tab("Settings")
        self.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
        self.page.wait_for_function(KERNEL_IS_IDLE, polling=100)
        expect(self.page.get_by_text("Run this cell again for a new dashboard")).to_be_visible()
        expect(self.page.locator(".gd-state")).to_have_text("ended" if self.shown.state == "killed" else "lost")
        self._check_settings(is_live=False)
        for job in self.jobs:
            self._check_row(job, is_live=False)
            if job.state == "stopped":  # a new list could not learn who it is
                job.process.resume()
                job.state = "running"
        self.jobs = [job for job in self.jobs if job.state == "running"]
        self.start()

    def start(self):
        self.tab.run_cell(0)
        expect(self.page.get_by_text("this page's own kernel")).to_be_visible()
        self._open(self.noise.choice(self.jobs))

    def _check_row(self, job, *, is_live):
        cell = self.page.locator(f'[data-pid="{job.process.pid}"] [data-label=Allocated]')
        expect(cell).to_have_text(f"{2 * job.mib + 10}.0 MiB" if is_live else "–")  # noqa: RUF001

    def _check_settings(self, *, is_live):
        expect(self._setting("cudnn.benchmark")).to_be_enabled(enabled=is_live)
        pending = self.page.get_by_text(re.compile("^Pending"))
        is_pending = is_live and self.shown.has_pending_change
        expect(pending).to_have_text(["Pending: off, at the next optimizer step."] * is_pending)
        expect(self.page.get_by_role("button", name="Change anyway")).to_have_count(int(is_live and self.has_question))

    def check(self):
        page, job, is_live = self.page, self.shown, self.shown.state == "running"
        page.locator(".gd-state").scroll_into_view_if_needed()
        expect(page.locator(".gd-state")).to_have_text(BADGES[job.state])
        expect(page.locator(".gd-origin")).to_contain_text(f"pid {job.process.pid}")
        expect(page.locator(".gd-card", has_text="as of")).to_have_count(0 if is_live else 2)
        for each in self.jobs:
            self._check_row(each, is_live=each.state == "running")
        left_on = page.locator(".gpudash [role=tab][aria-selected=true]").inner_text()
        self.tab.open_tab("Memory")
        levels = page.get_by_role("table", name="Allocator")
        expect(levels.locator("[data-field=allocated_bytes]")).to_have_text(f"{job.mib + 10 * self.gpu}.0 MiB")
        expect(levels.locator("thead")).to_contain_text("Now" if is_live else "At ")
        self.tab.open_tab("Settings")
        self._check_settings(is_live=is_live)
        self.tab.open_tab(left_on)


def test_after_every_action_the_page_is_true_of_the_source_that_it_shows(tab, tmp_path):
    noise = random.Random(os.environ.get("ACTIONS_SEED", "1"))
    actions = [name for name, count in ACTIONS.items() for _ in range(count)]
    noise.shuffle(actions)
    with contextlib.ExitStack() as stack:
        jobs = [Job(stack.enter_context(Running(tmp_path, "-c", JOB, mib)).process, mib) for mib in (100, 200, 300)]
        tab.open_notebook(
            stack.enter_context(start_lab(tmp_path, on_simulator())), "import gpudash\ngpudash.show(jobs=True)"
        )
        eventually(lambda: sum(len(job.gpus) for job in gpudash.jobs()) == 6, seconds=120)
        user = User(tab, jobs, noise)
        user.start()
        for name in actions:
            print(name)  # pytest shows the steps that led to a failure
            getattr(user, name)()
            user.check()
        tab.page.close()
