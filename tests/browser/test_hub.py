"""As on a JupyterHub: under a prefix, through the real jupyter-server-proxy."""

import contextlib
import http.client

import psutil
from playwright.sync_api import expect

from tests.browser.servers import TOKEN, start_lab
from tests.support import eventually, on_simulator

PREFIX = "/user/ada%20l@example.org/"


def test_the_launchers_tile_opens_the_dashboard_and_the_port_behind_it_stays_shut(tab, tmp_path):
    page = tab.page
    with start_lab(tmp_path, on_simulator(), f"--ServerApp.base_url={PREFIX}") as lab:
        page.goto(f"{lab.url}{PREFIX}lab?token={TOKEN}")
        with tab.context.expect_page() as opened:
            page.locator(".jp-LauncherCard", has_text="gpudash").click()
        page.close()
        tab.follow(opened.value)
        assert tab.page.url == f"{lab.url}{PREFIX}gpudash/"
        first = tab.trace("overview", "Utilization", "trace.x.length")["x"][-1]
        tab.trace("overview", "Utilization", f"trace.x.at(-1) > {first}")
        expect(tab.page.get_by_text("No job is published")).to_be_visible()

        [served] = [child for child in lab.process.children() if "serve" in child.cmdline()]
        [port] = [link.laddr.port for link in served.net_connections() if link.status == psutil.CONN_LISTEN]
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as direct:
            direct.request("GET", "/")
            assert "/login" in direct.getresponse().getheader("Location")
        assert served.environ()["GPUDASH_TOKEN"] not in lab.log.read_text() + str(served.cmdline())
        tab.page.close()
        eventually(lambda: not served.children(), seconds=30)
