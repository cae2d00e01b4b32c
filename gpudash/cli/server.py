"""`gpudash serve`: Voila on loopback, with a token, our template and this Python as its kernel."""

import html
import logging
import os
import re
import secrets
import shutil
import signal
import socket
import sys
import tempfile
import threading
import webbrowser
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import click
import jinja2
import nbformat
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_core.paths import jupyter_path
from tornado.ioloop import IOLoop
from traitlets import default
from traitlets.config import Config
from voila.app import Voila

from gpudash.api import rank_files
from gpudash.api.files import read
from gpudash.cli import pages
from gpudash.files import rank_names
from gpudash.files.inputs import InputFile
from gpudash.model.errors import InvalidArgumentError, UnavailableError
from gpudash.recording import recording_file
from gpudash.remote.fleet.prometheus import Prometheus
from gpudash.sources import sockets

_HOST = "127.0.0.1"
_USUAL_PORTS = range(8866, 8916)
_ORPHAN_SECONDS = 60  # for a browser that vanished; a tab that is closed ends its kernel at once


def _free_port(wanted: int | None) -> int:
    for port in [wanted] if wanted else _USUAL_PORTS:
        try:
            socket.create_server((_HOST, port)).close()
        except OSError as error:
            reason = str(error.strerror).partition(" (")[0]
        else:
            return port
    raise UnavailableError(f"Cannot listen on port {port}: {reason}. Choose another with --port.")


def _source_of_file(folder: Path, file: Path) -> str:
    opened = InputFile(file)
    if recording_file.is_recording(opened):
        recording_file.read(opened)
        if not file.is_file():  # a pipe can be read only once
            with (file := folder / "piped.gpudash").open("wb") as copy:
                shutil.copyfileobj(opened.rewound(), copy)
        return ascii(str(file.resolve()))
    kind, packed = read(opened)
    (tables := folder / "tables").write_bytes(packed)
    return f"gpudash.api.files.from_packed({kind!a}, pathlib.Path({str(tables)!a}).read_bytes(), {file.name!a})"


def _source_of_files(folder: Path, files: Sequence[Path]) -> str:
    """Gives the code for `source=`. The files are read once, with a progress bar, however often the page is loaded."""
    if len((found := rank_names.find(files)).paths) == 1:
        return _source_of_file(folder, found.paths[0])
    (summaries := folder / "ranks.json").write_bytes(rank_files.to_bytes(rank_files.of_found(found)))
    return f"gpudash.api.rank_files.from_bytes(pathlib.Path({str(summaries)!a}).read_bytes())"


def _code(folder: Path, files: Sequence[Path], prometheus: str | None, *, read_only: bool) -> str:
    """What each page's kernel runs. A bad file or address fails here, and not on a page."""
    if prometheus is not None:
        if files:
            raise InvalidArgumentError("Give either files or --prometheus, and not both.")
        return f"import gpudash\ngpudash.show(source={Prometheus(prometheus).url!a})"
    if not files:
        (kept := folder / "kept").mkdir()
        return f"from gpudash.api.dashboard import show_served\nshow_served({str(kept)!a}, read_only={read_only})"
    if any(str(each).lower().startswith(("http:/", "https:/")) for each in files):
        raise InvalidArgumentError("Give a Prometheus server's address as --prometheus URL.")
    source = _source_of_files(folder, files)
    imports = "import pathlib, gpudash, gpudash.api.files, gpudash.api.rank_files, gpudash.cli.pages"
    return f"{imports}\ngpudash.cli.pages.show_or_explain(lambda: gpudash.show(source={source}, read_only={read_only}))"


def _write_notebook(folder: Path, code: str) -> Path:
    cell = nbformat.v4.new_code_cell(code)
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    path = folder / "gpudash.ipynb"
    nbformat.write(nbformat.v4.new_notebook(cells=[cell], metadata={"kernelspec": kernel}), path)
    return path


class _ThisPythonOnly(KernelSpecManager):
    """A list of kernels that has only the running Python.

    Whatever "python3" means to the user's Jupyter, the kernel must be the Python that has gpudash.
    """

    @default("kernel_dirs")
    def _no_folders(self) -> list[str]:
        return []


class _VoilaWithOurPages(Voila):  # type: ignore[misc]
    """Voila, with our own pages for signing in and for errors."""

    def init_settings(self) -> dict[str, Any]:
        settings: dict[str, Any] = super().init_settings()
        for name in ("jinja2_env", "voila_jinja2_env"):
            settings[name].loader = jinja2.ChoiceLoader([jinja2.DictLoader(pages.TEMPLATES), settings[name].loader])
        return settings


def _stop_on_hangup() -> None:
    """Has a closed terminal end the server as Ctrl-C does, so that it removes its folders. `nohup` still works."""
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) is signal.SIG_DFL:
        signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))


def _configuration(port: int, token: str, base_url: str, server_url: str) -> Config:
    config = Config()
    config.Voila.update(ip=_HOST, port=port, port_retries=0, token=token, open_browser=False, log_level="ERROR")
    config.Voila.update(base_url=base_url, server_url=server_url)
    config.VoilaConfiguration.update(template="gpudash", kernel_spec_manager_class=_ThisPythonOnly)
    config.MappingKernelManager.update(cull_idle_timeout=_ORPHAN_SECONDS, cull_interval=_ORPHAN_SECONDS // 6)
    if os.name == "posix":  # over TCP, any user of the machine could listen to the kernel's output
        config.KernelManager.transport = "ipc"
    return config


def _open_in_browser(url: str, folder: Path) -> None:
    """Opens the URL through a private file, because other users can read a command line and so the token."""
    page = folder / "open.html"
    page.write_text(f'<meta http-equiv="refresh" content="0;url={html.escape(url)}">', encoding="utf-8")
    threading.Thread(target=webbrowser.open, args=[page.as_uri()], daemon=True).start()


def _checked_base_url(given: str) -> str:
    if odd := re.search(r"[^\w.~@%/-]|(?<![^/])\.\.?(?![^/])", given, re.ASCII):
        raise InvalidArgumentError(
            f"--base-url cannot have {odd[0]!r} there. It takes a path such as /user/ada/gpudash/, percent-encoded."
        )
    return "/" + "".join(f"{part}/" for part in given.split("/") if part)


def serve(
    files: Sequence[Path],
    *,
    prometheus: str | None,
    port: int | None,
    token: str | None,
    base_url: str,
    prefix_stripped: bool,
    open_browser: bool,
    read_only: bool,
) -> None:
    base_url = _checked_base_url(base_url)
    server_url = "/" if prefix_stripped else base_url
    if token == "":
        raise InvalidArgumentError("The token cannot be empty: every user of this machine could open the page.")
    if not any(Path(folder).is_dir() for folder in jupyter_path("voila", "templates", "gpudash")):
        raise UnavailableError("The Voila template is not installed. Reinstall gpudash into this Python's environment.")
    port, token = _free_port(port), token or secrets.token_hex(24)
    url = f"http://{_HOST}:{port}{server_url}?token={quote(token, safe='')}"
    is_secret = os.environ.pop("GPUDASH_TOKEN", None) == token  # a proxy's log is no place for it
    shown = url.partition("?")[0] if is_secret else url
    logging.getLogger("tornado").setLevel(logging.ERROR)  # it warns of Jupyter's ping timeout on every page
    sockets.pass_on_folder()
    with tempfile.TemporaryDirectory(prefix="gpudash-") as folder:
        code = _code(Path(folder), files, prometheus, read_only=read_only)
        server = _VoilaWithOurPages(config=_configuration(port, token, base_url, server_url))
        server.initialize([str(_write_notebook(Path(folder), code))])
        _stop_on_hangup()
        # The loop starts once the port is open.
        IOLoop.current().add_callback(click.echo, f"gpudash is at {shown}\nPress Ctrl-C to stop.")
        if open_browser:
            IOLoop.current().add_callback(_open_in_browser, url, Path(folder))
        server.start()
